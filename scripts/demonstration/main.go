// Demonstration replicates pgbench traffic from a main to two workers through
// NATS, on throwaway servers, and shows that they match. scripts/demo runs it.
package main

import (
	"context"
	"fmt"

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
	sh.comment("Fill main with pgbench's tables, and give the workers the schema alone.")
	sh.run(sh.Command(source.Bin("pgbench"), "--initialize", "--quiet", source.DSN(database)))
	for _, worker := range workers {
		sh.run(
			sh.Command(source.Bin("pg_dump"), "--schema-only", source.DSN(database)),
			sh.Command(worker.Bin("psql"), "-X", "--set=ON_ERROR_STOP=1", worker.DSN(database)))
	}

	sh.comment("Main publishes its rows and then its changes. pgbench_history has no key, hence --keyless.")
	sh.background(
		sh.Command(binDir+"/pgcapture", "--source", source.DSN(database), "--slot", "demo", "--keyless", "full", "--snapshot"),
		sh.Command(binDir+"/natspub", "--nats", broker.URL, "--stream", "DOWN"))

	sh.comment("Each worker subscribes.")
	for _, worker := range workers {
		sh.background(
			sh.Command(binDir+"/natssub", "--nats", broker.URL, "--stream", "DOWN"),
			sh.Command(binDir+"/pgapply", "--target", worker.DSN(database)))
	}
	if _, err := awaitMatch(sh.Context, source, workers); err != nil {
		return err
	}

	sh.comment("The workers hold main's rows. Now write to main for five seconds.")
	sh.run(sh.Command(source.Bin("pgbench"), "--no-vacuum", "--client=4", "--time=5", source.DSN(database)))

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
