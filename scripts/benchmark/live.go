package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/walpipe/walpipe/internal/testserver"
)

// Commits a second.
const (
	followRate    = 10_000
	latencyRate   = 1000
	upLatencyRate = 500
)

// liveSeconds shortens a live leg with the scale, but leaves enough to measure.
func (o options) liveSeconds(full float64) float64 { return max(2, full*o.Scale) }

func idle(t *trial) error {
	select {
	case <-time.After(time.Duration(t.liveSeconds(10) * float64(time.Second))):
		return nil
	case <-t.Context.Done():
		return context.Cause(t.Context)
	}
}

// follow writes at a steady rate, and measures how far behind the worker is when that ends.
func follow(t *trial) error {
	load := t.workload
	load.transactions = int(followRate * t.liveSeconds(20))
	began := time.Now()
	if err := load.write(t.Context, t.source, fmt.Sprint("--rate=", followRate)); err != nil {
		return err
	}
	ended := time.Now()
	if err := execute(t.Context, t.source.DSN(benchDB), insertMarker(endOfLoad)); err != nil {
		return err
	}
	err := t.awaitMarker(endOfLoad)
	t.sample[commitRate] = float64(load.transactions) / ended.Sub(began).Seconds()
	t.sample[finalLag] = time.Since(ended).Seconds()
	return err
}

func timeCommits(t *trial) error { return t.timeCommitsBetween(t.source, t.workers[0], latencyRate) }

func timeWorkerCommits(t *trial) error {
	return t.timeCommitsBetween(t.workers[0], t.source, upLatencyRate)
}

// timeCommitsBetween measures, for each row, from the return of its durable commit to
// the first poll of the other node that shows it.
func (t *trial) timeCommitsBetween(from, to *testserver.Postgres, rate int) error {
	const writers = 8 // enough to hold the rate while each waits for the disk
	count := int(float64(rate) * t.liveSeconds(5))
	committed, visible := make([]time.Time, count), make([]time.Time, count)
	all, ctx := errgroup.WithContext(t.Context)
	all.Go(func() error {
		return withConn(ctx, to.DSN(benchDB), func(conn *pgx.Conn) error { return watchRows(ctx, conn, visible) })
	})
	began := time.Now().Add(200 * time.Millisecond) // everyone has connected by then
	var taken atomic.Int64
	for range writers {
		all.Go(func() error {
			return withConn(ctx, from.DSN(benchDB), func(conn *pgx.Conn) error {
				for id := taken.Add(1) - 1; id < int64(count); id = taken.Add(1) - 1 {
					time.Sleep(time.Until(began.Add(time.Duration(id) * time.Second / time.Duration(rate))))
					if _, err := conn.Exec(ctx, "INSERT INTO event (id) VALUES ($1)", id); err != nil {
						return err
					}
					committed[id] = time.Now()
				}
				return nil
			})
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	milliseconds := make([]float64, count)
	for id := range count {
		milliseconds[id] = visible[id].Sub(committed[id]).Seconds() * 1000
	}
	t.sample[commitRate] = float64(count) / committed[count-1].Sub(began).Seconds()
	t.sample[latencyP50], t.sample[latencyP99] = quantile(milliseconds, 0.5), quantile(milliseconds, 0.99)
	return nil
}

// watchRows notes when each id first shows. Ids commit out of order, so it asks from the oldest one missing.
func watchRows(ctx context.Context, conn *pgx.Conn, visible []time.Time) error {
	// The table starts empty, and a plan made then would scan it whole at every poll.
	if _, err := conn.Exec(ctx, "SET enable_seqscan = off; SET enable_bitmapscan = off"); err != nil {
		return err
	}
	for oldest := 0; oldest < len(visible); time.Sleep(time.Millisecond) {
		var ids []int
		if err := conn.QueryRow(ctx, "SELECT ARRAY(SELECT id FROM event WHERE id >= $1)", oldest).Scan(&ids); err != nil {
			return err
		}
		now := time.Now()
		for _, id := range ids {
			if visible[id].IsZero() {
				visible[id] = now
			}
		}
		for oldest < len(visible) && !visible[oldest].IsZero() {
			oldest++
		}
	}
	return nil
}
