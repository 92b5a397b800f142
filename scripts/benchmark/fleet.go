package main

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"

	"github.com/walpipe/walpipe/internal/testserver"
)

const (
	mainSlot = "walpipe"
	upStream = "UP"
	jobs     = "--jobs=4"

	// Copies of a fleet's nodes as they were before any trial.
	savedMain   = "saved_main"
	savedWorker = "saved_worker"
)

// fleet is what a backlog's trials have made of a main and its worker so far.
type fleet struct {
	hasMain, hasWorker bool
	outboxDigest       string // of the rows that the worker has to write back
}

func (t *trial) schemactl(node *testserver.Postgres, args ...string) *exec.Cmd {
	return t.stage("schemactl", append([]string{"--db", node.DSN(benchDB)}, args...)...)
}

// makeMain lets workers write every table.
func (t *trial) makeMain(main *testserver.Postgres) error {
	if t.hasMain {
		return nil
	}
	t.hasMain = true
	// The backlog's publication of all tables would take in walpipe's own.
	if err := execute(t.Context, main.DSN(benchDB), "DROP PUBLICATION IF EXISTS "+publication); err != nil {
		return err
	}
	return offTheClock(t.schemactl(main, "reconcile", path.Join(workloadsDir, "topology.yaml")))
}

func (r *rig) snapshotDir() string { return filepath.Join(r.dumps, "snapshot") }

func (t *trial) snapshotCommand(main *testserver.Postgres) *exec.Cmd {
	return t.schemactl(main, "snapshot", t.snapshotDir(), jobs)
}

func (t *trial) restoreCommand(worker *testserver.Postgres) *exec.Cmd {
	return t.schemactl(worker, "restore", t.snapshotDir(), "--node", "shop", jobs)
}

// makeFleet makes one node a main and the other its worker, off the clock.
func (t *trial) makeFleet(main, worker *testserver.Postgres) error {
	t.hasWorker = true
	return inOrder(
		func() error { return t.makeMain(main) },
		func() error { return os.RemoveAll(t.snapshotDir()) },
		func() error { return offTheClock(t.snapshotCommand(main)) },
		func() error { return recreate(t.Context, worker, benchDB, emptyDB) },
		func() error { return offTheClock(t.restoreCommand(worker)) },
		func() error { return t.vacuumSeed(worker) },
	)
}

// vacuumSeed leaves restored rows as a seed leaves them. Empty tables get no statistics, which would mislead the planner.
func (t *trial) vacuumSeed(worker *testserver.Postgres) error {
	if t.workload.size == 0 {
		return nil
	}
	return execute(t.Context, worker.DSN(benchDB), "VACUUM (FREEZE, ANALYZE) pgbench_accounts, pgbench_branches, pgbench_tellers")
}

// addUp arranges the two pipelines from a worker to main.
func (t *trial) addUp(worker, main *testserver.Postgres, relayArgs ...string) {
	relay := t.stage("outboxrelay", append([]string{"--source", worker.DSN(benchDB)}, relayArgs...)...)
	t.add(relay, t.natspub(t.broker, upStream))
	t.addReceiver(t.broker.URL, upStream, main)
}

// arrangeBothWays arranges all four pipelines, with the source as main.
func arrangeBothWays(t *trial) error {
	if !t.hasWorker {
		if err := t.makeFleet(t.source, t.workers[0]); err != nil {
			return err
		}
	}
	if err := t.startBroker(stream, upStream); err != nil {
		return err
	}
	t.add(t.stage("pgcapture", "--source", t.source.DSN(benchDB), "--slot", mainSlot), t.natspub(t.broker, stream))
	t.addUp(t.workers[0], t.source)
	return t.addWorkers()
}
