package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/walpipe/walpipe/internal/testserver"
	"github.com/walpipe/walpipe/scripts/internal/pipeline"
)

// A trial is one contender's one run over a backlog.
type trial struct {
	*backlog
	*pipeline.Group
	contender contender
	sample    sample

	writer     *testserver.Postgres   // the source, unless the backlog is a worker's
	workers    []*testserver.Postgres // or main, which takes such a backlog
	broker     *testserver.NATS
	pipelines  []*pipeline.Pipeline // arranged, to be started with the clock
	subscribed bool
	printed    chan error // for a contender that ends in a pipe
	proxies    map[metric]*testserver.Proxy
	cleanups   []func()

	began    time.Time
	baseline sample
}

func (b *backlog) try(ctx context.Context, c contender) (sample, error) {
	limit := time.Duration(max(1, b.Scale) * float64(3*time.Minute))
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("not done after %s", limit))
	defer cancel()
	t := &trial{backlog: b, Group: pipeline.NewGroup(ctx), contender: c, writer: b.source, sample: sample{}, proxies: map[metric]*testserver.Proxy{}}
	defer func() {
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
	}()
	if err := t.Finish(t.run()); err != nil {
		return nil, err
	}
	if t.subscribed {
		if err := t.onWorkers(ctx, "DROP SUBSCRIPTION bench"); err != nil {
			return nil, err
		}
	}
	return t.sample, b.dropSlots(ctx, fmt.Sprintf("slot_name NOT IN ('%s', '%s')", backlogSlot, mainSlot))
}

func (t *trial) run() (err error) {
	if t.workers, err = t.firstTargets(t.contender.workers); err != nil {
		return err
	}
	if t.contender.job != nil {
		return t.contender.job(t)
	}
	return inOrder(t.arrange, t.checkpoint, t.start, t.awaitBacklog, t.drive, t.stopMeter, t.check)
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) arrange() error {
	for _, worker := range t.workers {
		if err := t.resetTarget(t.Context, worker, !t.contender.snapshot); err != nil {
			return err
		}
	}
	return t.contender.arrange(t)
}

func (t *trial) checkpoint() error {
	if err := t.onWorkers(t.Context, "CHECKPOINT"); err != nil {
		return err
	}
	return execute(t.Context, t.writer.DSN(adminDB), "CHECKPOINT")
}

func (t *trial) start() error {
	if err := t.startMeter(); err != nil {
		return err
	}
	for _, p := range t.pipelines {
		if err := t.Start(p); err != nil {
			return err
		}
	}
	if t.subscribed {
		return t.onWorkers(t.Context, "ALTER SUBSCRIPTION bench ENABLE")
	}
	return nil
}

func (t *trial) awaitBacklog() error {
	if t.printed != nil {
		return t.awaitRowLines()
	}
	return t.awaitMarker(endOfBacklog)
}

// awaitMarker polls one worker at a time, so four cost no more than one.
func (t *trial) awaitMarker(name string) error {
	for _, worker := range t.workers {
		if err := await(t.Context, worker.DSN(benchDB), markerArrived(name)); err != nil {
			return err
		}
	}
	return nil
}

// drive measures a live leg's own work in place of the catching up.
func (t *trial) drive() error {
	if t.contender.drive == nil {
		return nil
	}
	time.Sleep(time.Second) // start-up is over by then
	if err := t.startMeter(); err != nil {
		return err
	}
	return t.contender.drive(t)
}

func (t *trial) check() error {
	if t.contender.drive != nil {
		if err := t.takeDigest(t.Context); err != nil {
			return err
		}
	}
	return t.eachWorker(func(worker *testserver.Postgres) error { return checkRows(t.Context, worker, t.digest) })
}

func (t *trial) onWorkers(ctx context.Context, sql string) error {
	return t.eachWorker(func(worker *testserver.Postgres) error { return execute(ctx, worker.DSN(benchDB), sql) })
}

func (t *trial) eachWorker(do func(*testserver.Postgres) error) error {
	var all errgroup.Group
	for _, worker := range t.workers {
		all.Go(func() error { return do(worker) })
	}
	return all.Wait()
}
