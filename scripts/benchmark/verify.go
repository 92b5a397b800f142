package main

import (
	"crypto/rand"
	"errors"
	"os/exec"
)

const accountsPerBranch = 100_000

func scanAccounts(t *trial) error {
	const scan = "SELECT count FROM (SELECT count(*), sum(hashtextextended(t::text, 0)) FROM pgbench_accounts t) s WHERE sum IS NOT NULL"
	return t.clock(func() error {
		return expectCount(t.Context, t.source.DSN(benchDB), scan, t.workload.size*accountsPerBranch)
	})
}

func verifyFleet(t *trial) error {
	first := !t.hasWorker
	err := inOrder(func() error { return arrangeBothWays(t) }, t.start, t.roundTrip,
		func() error { return t.clockCommand(t.schemactl(t.source, "verify")) })
	if err != nil || !first {
		return err
	}
	return t.checkVerifyLooks()
}

// roundTrip returns once main knows the worker, and all four pipelines have caught up.
func (t *trial) roundTrip() error {
	worker, name := t.workers[0].DSN(benchDB), rand.Text()
	return inOrder(
		func() error { return execute(t.Context, worker, insertMarker(name)) },
		func() error { return await(t.Context, t.source.DSN(benchDB), markerArrived(name)) },
		func() error { return await(t.Context, worker, "SELECT NOT EXISTS (TABLE walpipe.outbox_transaction)") },
	)
}

// checkVerifyLooks spoils one of the worker's rows for a while. A verify that passed then would be quick for nothing.
func (t *trial) checkVerifyLooks() error {
	add := func(amount string) error {
		return execute(t.Context, t.workers[0].DSN(benchDB), "SET session_replication_role = replica",
			"UPDATE pgbench_accounts SET abalance = abalance + "+amount+" WHERE aid = 1")
	}
	if err := add("1"); err != nil {
		return err
	}
	var refusal *exec.ExitError
	if err := offTheClock(t.schemactl(t.source, "verify")); !errors.As(err, &refusal) {
		return errors.Join(errors.New("verify did not report a changed row"), err)
	}
	return add("-1")
}

func verifyRows(r *results, w workload) []row {
	return []row{overheadRow("verify", r.of(w, checksumScan), r.of(w, verifying), 2)}
}
