package main

import "math"

const (
	sales       = 30_000 // pgbench's transactions at full scale
	rowsPerSale = 4
)

const dropTriggers = `DO $$ DECLARE t record; BEGIN
	FOR t IN SELECT tgname, tgrelid::regclass FROM pg_trigger WHERE NOT tgisinternal LOOP
		EXECUTE format('DROP TRIGGER %I ON %s', t.tgname, t.tgrelid);
	END LOOP;
END $$`

func sellWithTriggers(t *trial) error    { return t.sell(true) }
func sellWithoutTriggers(t *trial) error { return t.sell(false) }

// sell runs pgbench on a fresh copy of a worker. No pipeline runs, so the difference is the triggers' alone.
func (t *trial) sell(triggers bool) error {
	worker := t.workers[0]
	dsn := worker.DSN(benchDB)
	if err := t.resetWorker(); err != nil {
		return err
	}
	load := t.workload
	load.transactions = int(math.Ceil(sales * t.Scale))
	sold := load.perClient() * load.clients
	recorded := sold
	if !triggers {
		recorded = 0
		if err := execute(t.Context, dsn, dropTriggers); err != nil {
			return err
		}
	}
	if err := t.clock(func() error { return load.write(t.Context, worker) }); err != nil {
		return err
	}
	t.sample[commitRate], t.sample[rowsMoved] = float64(sold)/t.sample[seconds], float64(sold*rowsPerSale)
	return inOrder(
		func() error { return expectCount(t.Context, dsn, "SELECT count(*) FROM pgbench_history", sold) },
		func() error {
			return expectCount(t.Context, dsn, "SELECT count(DISTINCT transaction) FROM walpipe.outbox", recorded)
		},
	)
}

func (t *trial) resetWorker() error {
	worker := t.workers[0]
	if t.hasWorker {
		return recreate(t.Context, worker, benchDB, savedWorker)
	}
	// The first trial too gets a copy, whose pages are as cold as the others'.
	return inOrder(
		func() error { return t.makeFleet(t.source, worker) },
		func() error { return recreate(t.Context, worker, savedWorker, benchDB) },
		t.resetWorker,
	)
}

func triggerRows(r *results, w workload) []row {
	peer, own := r.of(w, withoutTriggers), r.of(w, withTriggers)
	microsPerRow := func(m metric) string { return fixed(1e6*(own.median(m)-peer.median(m))/own.median(rowsMoved), 1) }
	return []row{row{
		{"Without, commits a second", spread(peer, commitRate)}, {"With, commits a second", spread(own, commitRate)},
		{"Fewer, %", fixed(100*(1-own.median(commitRate)/peer.median(commitRate)), 0)},
		{"Elapsed, µs a row", microsPerRow(seconds)}, {"Server CPU, µs a row", microsPerRow(cpuOf("target"))},
	}.untargeted()}
}
