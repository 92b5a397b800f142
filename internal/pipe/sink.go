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

// A batch is delivered as soon as the input pauses, unless it has reached busySize:
// then more is likely to follow, and it may take up to linger to fill.
const (
	busySize = 64 << 10
	linger   = 50 * time.Millisecond
)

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
	in := &intake{batcher: batches, stdin: cmp.Or(input.Stdin, os.Stdin), maxLine: input.MaxLine, framer: Framer{Collector: batches}, wake: make(chan struct{}, 1)}
	in.room.L = &in.mu
	// The end of the input says so too, but a sink that is waiting for its server does not read.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	in.orphaned = func() { time.AfterFunc(time.Second, func() { stop(errOrphaned) }) }
	go in.run(input.Files)

	f := feeder[L]{in: in, batches: batches, sink: sink}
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
	return err
}

type feeder[L Lines[L]] struct {
	sink     Sink[L]
	batches  *batcher[L]
	in       *intake
	source   *source
	meter    *progress.Meter  // when reading files
	deadline <-chan time.Time // ends the lingering
}

func (f *feeder[L]) run(ctx context.Context) error {
	ticked := time.Now()
	for tick, overdue := time.Tick(time.Second), false; ; {
		stopping := ctx.Err() != nil
		greeted, batch, err := f.take(overdue || stopping)
		overdue = false
		var report Report
		switch {
		case greeted != nil:
			f.hangUp()
			f.source = greeted
			if report, err = f.sink.Holds(ctx, greeted.origin); err == nil {
				_ = send(f.source.link, report) // even when empty
			}
		case batch != nil:
			if err = f.deliver(ctx, batch); err == nil && time.Since(ticked) > 2*time.Second { // a busy sink has its upkeep too
				ticked = time.Now()
				report, err = f.sink.Tick(ctx)
				f.tell(report)
			}
		case errors.Is(err, errClosed):
			err = f.lastWord(ctx, true)
		case err == nil:
			select {
			case <-f.in.wake:
			case <-ctx.Done():
			case <-f.deadline:
				overdue = true
			case <-tick:
				report, err = f.sink.Tick(ctx)
				f.tell(report)
			}
		}
		if err == nil && stopping {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}

func (f *feeder[L]) deliver(ctx context.Context, batch *Batch[L]) error {
	health.Busy()
	defer health.Idle()
	report, err := f.sink.Deliver(ctx, batch)
	if f.tell(report); err != nil {
		return err
	}
	ended := len(batch.Transactions)
	if batch.Transactions[ended-1].Unfinished {
		ended--
	}
	count(ended, batch.rows, batch.bytes, batch.Timestamp)
	if f.meter != nil {
		f.meter.Add(int64(batch.bytes))
	}
	return nil
}

// take picks the next piece of work: a new source, a batch, or the end of the input.
func (f *feeder[L]) take(now bool) (greeted *source, batch *Batch[L], end error) {
	in := f.in
	in.mu.Lock()
	defer in.mu.Unlock()
	switch ready := f.batches.ready(); {
	case in.greeted != nil:
		greeted, in.greeted = in.greeted, nil
	case f.batches.full() || ready && (f.batches.size() < busySize || now || in.closed || in.end != nil):
		batch, f.deadline = f.batches.take(), nil
		in.room.Signal()
	case ready && f.deadline == nil:
		f.deadline = time.After(linger)
	case in.closed:
		in.closed, end = false, errClosed
	default:
		end = in.end
	}
	return greeted, batch, end
}

var errClosed = errors.New("the source has closed")

// lastWord ends the conversation with the source.
func (f *feeder[L]) lastWord(ctx context.Context, done bool) error {
	report, err := f.sink.Tick(ctx)
	report.Done = done && err == nil
	f.tell(report)
	f.hangUp()
	return err
}

// tell ignores failure: a source's death shows as the end of the input.
func (f *feeder[L]) tell(report Report) {
	if f.source != nil && (report.Done || report.Failed || len(report.Held)+len(report.Safe) > 0) {
		_ = send(f.source.link, report)
	}
}

func (f *feeder[L]) hangUp() {
	if f.source != nil {
		_ = f.source.Close()
		f.source = nil
	}
}
