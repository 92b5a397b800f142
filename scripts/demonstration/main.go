// Demonstration replicates pgbench traffic from a main to two workers through
// NATS, on throwaway servers, and shows that they match. scripts/demo runs it.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/walpipe/walpipe/internal/testserver"
	"github.com/walpipe/walpipe/scripts/internal/pipeline"
)

const database = "postgres"

func main() { pipeline.Main(run) }

func run(ctx context.Context, binDir string) error {
	broker, err := testserver.StartNATS(testserver.NATSOptions{})
	if err != nil {
		return err
	}
	defer broker.Close()
	var nodes []*testserver.Postgres
	for _, name := range []string{"main", "worker 1", "worker 2"} {
		node, err := testserver.StartPostgres(testserver.PostgresOptions{})
		if err != nil {
			return err
		}
		defer node.Close()
		nodes = append(nodes, node)
		fmt.Printf("%-9s PostgreSQL %d on port %d\n", name, node.Version(), node.Port)
	}
	fmt.Printf("%-9s NATS JetStream on port %d\n", "broker", broker.Port)

	sh := shell{pipeline.NewGroup(ctx)}
	return sh.Finish(replicate(sh, binDir, broker, nodes[0], nodes[1:]))
}

func replicate(sh shell, binDir string, broker *testserver.NATS, source *testserver.Postgres, workers []*testserver.Postgres) error {
	dir, err := os.MkdirTemp("", "walpipe-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	schemactl := func(node *testserver.Postgres, args ...string) {
		command := sh.Command(binDir+"/schemactl", append([]string{"--db", node.DSN(database)}, args...)...)
		command.Dir, command.Stdout = dir, os.Stdout
		command.Env = append(os.Environ(), "PATH="+filepath.Dir(node.Bin("pg_dump"))+":"+os.Getenv("PATH"))
		sh.run(command)
	}

	sh.comment("Fill main with pgbench's tables, and declare the fleet. pgbench_history has no key.")
	sh.run(sh.Command(source.Bin("pgbench"), "--initialize", "--quiet", source.DSN(database)))
	sh.write(dir, "topology.yaml", "tables:\n  - match: public.*\n    keyless: full\n")
	schemactl(source, "reconcile", "topology.yaml")
	sh.background(
		sh.Command(binDir+"/pgcapture", "--source", source.DSN(database), "--slot", "walpipe"),
		sh.Command(binDir+"/natspub", "--nats", broker.URL, "--stream", "DOWN"))

	sh.comment("Make two workers from one snapshot. Each subscribes.")
	schemactl(source, "snapshot", "snapshot")
	for i, worker := range workers {
		schemactl(worker, "restore", "snapshot", "--node", fmt.Sprint("shop-", i+1))
		sh.background(
			sh.Command(binDir+"/natssub", "--nats", broker.URL, "--stream", "DOWN"),
			sh.Command(binDir+"/pgapply", "--target", worker.DSN(database)))
	}
	if _, err := awaitMatch(sh.Context, source, workers); err != nil {
		return err
	}

	sh.comment("The workers hold main's rows. Now write to main for five seconds.")
	sh.run(sh.Command(source.Bin("pgbench"), "--no-vacuum", "--client=4", "--time=5", source.DSN(database)))

	sh.comment("Change the schema on main. The workers do the same, at the same place among the rows.")
	sh.write(dir, "migrations/001_opened.up.sql", "ALTER TABLE pgbench_branches ADD opened timestamptz DEFAULT now();\n")
	schemactl(source, "migrate", "up", "migrations")

	sh.comment("Compare every table: its row count and a digest of its rows.")
	digests, err := awaitMatch(sh.Context, source, workers)
	if err != nil {
		return err
	}
	fmt.Printf("main\n%s", digests[0])
	for i, digest := range digests[1:] {
		fmt.Printf("worker %d\n%s", i+1, digest)
	}
	fmt.Println("\nBoth workers match main.")
	return nil
}
