package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/walpipe/walpipe/internal/testserver"
)

const (
	crowdSize = 300
	// crowdRate is main's commits a second while the readers follow.
	crowdRate = 50
)

func (o options) crowd() int { return int(math.Ceil(crowdSize * min(o.Scale, 1))) }

// followInCrowd has readers follow main through a restart of the broker, and checks that each gets every row.
func followInCrowd(readers func(options) int) func(*trial) error {
	return func(t *trial) error {
		load := t.workload
		load.transactions, load.clients = int(crowdRate*t.liveSeconds(10)), 1
		capture, err := t.pgcapture(trialSlot)
		if err := cmp.Or(err, t.startBroker(stream)); err != nil {
			return err
		}
		t.add(capture, t.natspub(t.broker, stream))
		var all errgroup.Group
		got := make([]rowLines, readers(t.options))
		for i := range got {
			r, w, err := os.Pipe()
			if err != nil {
				return err
			}
			t.cleanups = append(t.cleanups, func() { w.Close(); r.Close() })
			context.AfterFunc(t.Context, func() { w.Close() })
			cmd := t.stage("natssub", "--nats", t.broker.URL, "--stream", stream)
			cmd.Stdout = w
			t.add(cmd)
			all.Go(func() (err error) {
				got[i], err = readRowLines(r, endOfLoad)
				go io.Copy(io.Discard, r) //nolint:errcheck // the writer must be able to end cleanly
				return err
			})
		}
		write := func() error { return load.write(t.Context, t.source, fmt.Sprint("--rate=", crowdRate)) }
		awaitReaders := func() error { return t.awaitConsumers(len(got)) }
		err = inOrder(t.start, awaitReaders, t.startMeter, write, t.stopMeter,
			func() (err error) { t.sample[memoryOf("broker")], err = peakMiB(t.broker.PID()); return err },
			func() error {
				var during errgroup.Group
				during.Go(write)
				time.Sleep(time.Second)
				t.broker.Kill()
				restarted := time.Now()
				err := inOrder(t.broker.Start, awaitReaders)
				t.sample[recovery] = time.Since(restarted).Seconds()
				return cmp.Or(err, during.Wait())
			},
			func() error { return execute(t.Context, t.source.DSN(benchDB), insertMarker(endOfLoad)) }, all.Wait)
		// With the rows come the two markers.
		if want := 2*load.transactions + 2; err == nil && slices.ContainsFunc(got, func(g rowLines) bool { return g.count != want || g != got[0] }) {
			return fmt.Errorf("not every reader has the same %d rows: %v", want, got)
		}
		return err
	}
}

func (t *trial) awaitConsumers(count int) error {
	return t.withJetStream(func(js jetstream.JetStream) error {
		for ; ; time.Sleep(100 * time.Millisecond) {
			if s, err := js.Stream(t.Context, stream); err != nil || s.CachedInfo().State.Consumers >= count {
				return err
			}
		}
	})
}

// writeInCrowd has workers, each a database with its own outbox, send their backlogs to main at the same time.
func writeInCrowd(t *trial) error {
	const transactions = 100 // of each
	main, size := t.workers[0], t.crowd()
	shops, err := testserver.StartPostgres(testserver.PostgresOptions{Settings: map[string]string{"max_connections": fmt.Sprint(2*size + 20)}})
	if err != nil {
		return err
	}
	t.cleanups = append(t.cleanups, shops.Close)
	err = inOrder(func() error { return t.resetTarget(t.Context, main, true) }, func() error { return t.makeFleet(main, shops) }, func() error { return t.startBroker(upStream) })
	if err != nil {
		return err
	}
	t.addReceiver(t.broker.URL, upStream, main)
	for i := 0; i < size && err == nil; i++ {
		name := fmt.Sprint("shop", i)
		err = inOrder(func() error { return recreate(t.Context, shops, name, benchDB) }, func() error {
			return execute(t.Context, shops.DSN(name), "SET synchronous_commit = off", "UPDATE walpipe.node SET name = '"+name+"'",
				fmt.Sprintf("DO $$ BEGIN FOR n IN 1..%d LOOP INSERT INTO event (id) VALUES (%d + n); COMMIT; END LOOP; END $$", transactions, i*transactions))
		})
		// Nothing carries receipts down.
		t.add(t.stage("outboxrelay", "--source", shops.DSN(name), "--resend=1h"), t.natspub(t.broker, upStream))
	}
	if err != nil {
		return err
	}
	t.writer, t.sample[rowsMoved] = shops, float64(size*transactions)
	dsn := main.DSN(benchDB)
	return inOrder(t.checkpoint, t.start,
		func() error {
			return await(t.Context, dsn, fmt.Sprintf("SELECT count(*) >= %d FROM event, pg_sleep(0.1)", size*transactions))
		}, t.stopMeter,
		func() error { return expectCount(t.Context, dsn, "SELECT count(*) FROM walpipe.worker", size) },
		func() error { return expectCount(t.Context, dsn, "SELECT count(*) FROM walpipe.parked", 0) })
}

func crowdRows(r *results, w workload) []row {
	one, many, origins := r.of(w, oneReader), r.of(w, manyReaders), r.of(w, manyOrigins)
	mainCPU := func(runs series) float64 {
		return 100 * (runs.median(cpuOf("source")) + runs.median(cpuOf("pgcapture")) + runs.median(cpuOf("natspub"))) / runs.median(seconds)
	}
	measure := func(name string, of func(series) float64) row {
		return row{{"Measure", name}, {"One", fixed(of(one), 1)}, {"The crowd", fixed(of(many), 1)}}
	}
	return []row{
		measure("Main, pgcapture and natspub, % of a core", mainCPU).judged("no growth", mainCPU(many) <= 1.25*mainCPU(one)),
		measure("Broker, % of a core", func(s series) float64 { return 100 * s.median(cpuOf("broker")) / s.median(seconds) }).untargeted(),
		measure("Broker, peak MiB", func(s series) float64 { return s.median(memoryOf("broker")) }).untargeted(),
		measure("From the broker's kill until all read again, s", func(s series) float64 { return s.median(recovery) }).untargeted(),
		row{{"", fmt.Sprintf("%.0f transactions of as many origins reach main, s", origins.median(rowsMoved))}, {"", ""}, {"", spread(origins, seconds)}}.untargeted(),
	}
}
