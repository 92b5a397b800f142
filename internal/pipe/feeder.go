package pipe

import (
	"context"
	"errors"
	"time"

	"github.com/walpipe/walpipe/internal/health"
	"github.com/walpipe/walpipe/internal/progress"
)

type feeder[L Lines[L]] struct {
	sink       Sink[L]
	batches    *batcher[L]
	in         *intake
	source     *source
	meter      *progress.Meter  // when reading files
	deadline   <-chan time.Time // ends the lingering
	noPosition bool
	// unpositioned is the last line that was stored, once some have been that no position would cover.
	unpositioned Place
	midway       bool // the sink has a part of a transaction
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
		case err == nil && f.source != nil && !f.midway && f.deadline == nil && f.in.asked.Swap(false):
			if report, err = f.sink.Holds(ctx, f.source.origin); err == nil {
				_ = send(f.source.link, Report{Held: report.Held, Answers: askHeld})
			}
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
	if f.midway = batch.Transactions[ended-1].Unfinished; f.midway {
		ended--
	}
	if last := &batch.Transactions[max(ended-1, 0)]; ended > 0 && (f.unpositioned.Line > 0 || f.noPosition || last.Stamp.Origin == "") {
		f.unpositioned = Place{last.At.File, last.LastLine}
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

// A batch is delivered as soon as the input pauses, unless it has reached busySize:
// then more is likely to follow, and it may take up to linger to fill.
const (
	busySize = 64 << 10
	linger   = 50 * time.Millisecond
)
