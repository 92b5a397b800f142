package pipe

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/health"
	"github.com/walpipe/walpipe/internal/progress"
)

// Sink stores transactions. Its methods are called one at a time, while reading goes on.
type Sink[L Lines[L]] interface {
	// NewLines returns an empty store.
	NewLines() L
	// Deliver stores a batch, which is valid during the call. Its report counts even if it fails.
	Deliver(ctx context.Context, batch *Batch[L]) (Report, error)
	// Holds says where a source should resume: for one origin, or for all if it is empty.
	Holds(ctx context.Context, origin string) (Report, error)
	// Tick is called every second or two, and at the end.
	Tick(ctx context.Context) (Report, error)
}

var errOrphaned = fault.Restart(errors.New("the source died"))

// Feed moves the input into sink until it ends, and acknowledges to its source.
// When ctx ends it stores what has been read whole, and stops.
func Feed[L Lines[L]](ctx context.Context, input Input, batchBytes int, sink Sink[L]) error {
	var size int64
	for _, name := range input.Files {
		if info, err := os.Stat(name); err == nil {
			size += info.Size()
		} else if name != "-" {
			return err
		}
	}
	if len(input.Files) == 0 {
		input.Files = []string{"-"}
	}
	batches := &batcher[L]{limit: batchBytes, until: input.Until, filling: &Batch[L]{Lines: sink.NewLines()}, cut: &Batch[L]{Lines: sink.NewLines()}}
	in := &intake{batcher: batches, stdin: cmp.Or(input.Stdin, os.Stdin), maxLine: input.Longest(), reach: input.Reach, framer: Framer{Collector: batches}, wake: make(chan struct{}, 1)}
	in.room.L = &in.mu
	// The end of the input says so too, but a sink that is waiting for its server does not read.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	in.orphaned = func() { time.AfterFunc(time.Second, func() { stop(errOrphaned) }) }
	health.Waiting("waiting for input")
	go in.run(input.Files)

	f := feeder[L]{in: in, batches: batches, sink: sink, noPosition: input.IgnorePositions}
	defer f.hangUp()
	if size > 0 {
		f.meter = progress.Start("replay", "bytes", size)
		defer f.meter.Stop()
	}
	err := f.run(ctx)
	if errors.Is(err, errEnded) || errors.Is(err, context.Canceled) {
		err = cmp.Or(f.lastWord(ctx, errors.Is(err, errEnded)), err)
	}
	if errors.Is(err, errEnded) {
		if input.Until != 0 && !batches.passed {
			return fault.Fixf("a later file, or one in between, is missing", "the input does not reach position %s", input.Until)
		}
		return nil
	}
	if status, _ := fault.Classify(err); status == fault.ExitAct && !errors.Is(err, context.Canceled) {
		f.tell(Report{Failed: true})
	}
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errOrphaned) {
		return errOrphaned
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if errors.Is(err, context.Canceled) && (in.live || !in.started) {
		return nil // the source keeps what was not acknowledged
	}
	if errors.Is(err, context.Canceled) && f.unpositioned.Line > 0 {
		return fault.Fixf("go on from the next line; the same input again would repeat those that have no position", "stopped by a signal after %s", f.unpositioned)
	}
	return err
}
