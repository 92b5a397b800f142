package main

import (
	"slices"

	"github.com/walpipe/walpipe/internal/testserver"
)

// writeBack moves a worker's outbox to main. The peer's backlog is the same workload
// on the source, so that it need not decode its way past an outbox.
func writeBack(t *trial) error {
	main, worker := t.workers[0], t.workers[1]
	if !t.hasWorker {
		if err := t.fillOutbox(main, worker); err != nil {
			return err
		}
	}
	t.writer, t.workers = worker, t.workers[:1]
	t.sample[rowsMoved] = float64(t.workload.bulkRows())
	err := inOrder(
		// Main remembers what it took, so both nodes start again.
		func() error { return recreate(t.Context, main, benchDB, savedMain) },
		func() error { return recreate(t.Context, worker, benchDB, savedWorker) },
		func() error { return t.startBroker(upStream) },
	)
	if err != nil {
		return err
	}
	t.addUp(worker, main, "--resend=1h") // nothing carries receipts down
	return inOrder(t.checkpoint, t.start, t.awaitBacklog, t.stopMeter,
		func() error { return checkRows(t.Context, main, t.outboxDigest) })
}

// fillOutbox runs the workload through a new worker's triggers, and saves both nodes.
func (t *trial) fillOutbox(main, worker *testserver.Postgres) error {
	return inOrder(
		func() error { return t.resetTarget(t.Context, main, true) },
		func() error { return t.makeFleet(main, worker) },
		func() error { return t.workload.write(t.Context, worker) },
		func() error { return execute(t.Context, worker.DSN(benchDB), insertMarker(endOfBacklog)) },
		func() (err error) {
			t.outboxDigest, err = testserver.Digest(t.Context, worker.DSN(benchDB))
			return err
		},
		func() error { return recreate(t.Context, main, savedMain, benchDB) },
		func() error { return recreate(t.Context, worker, savedWorker, benchDB) },
	)
}

func writeBackRows(r *results, w workload) []row {
	peer, own := r.of(w, subscription), r.of(w, writingBack)
	rate := func(runs series) float64 { return own.median(rowsMoved) / runs.median(seconds) }
	measure := func(name, peer, own string) row {
		return row{{"Measure", name}, {"Subscription", peer}, {"walpipe", own}}
	}
	var peaks []float64
	for _, program := range programNames {
		peaks = append(peaks, own.quantile(memoryOf(program), 1))
	}
	peak := slices.Max(peaks)
	return []row{
		measure("Rows a second", fixed(rate(peer), 0), fixed(rate(own), 0)).judged("50,000 or more", rate(own) >= 50_000),
		measure("Seconds", spread(peer, seconds), spread(own, seconds)).judged("no slower", rate(own) >= rate(peer)),
		measure("Largest stage, MiB", "", fixed(peak, 0)).judgedMemory(peak),
	}
}
