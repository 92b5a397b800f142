package pipe

import (
	"context"
	"errors"
	"io"
	"os"
	"time"
)

// Sink stores transactions. Its Collector methods, Pending and Cut run under one
// lock; the methods with a context run one at a time, while collecting goes on.
type Sink interface {
	Collector
	Pending() Pending
	// Cut sets aside, for Deliver, the whole transactions collected so far; or,
	// if there are none, the part that has arrived of a large one.
	Cut()
	// Deliver stores what Cut set aside. Its report counts even if it fails.
	Deliver(ctx context.Context) (Report, error)
	// Holds says where a source should resume: for one origin, or for all if it is empty.
	Holds(ctx context.Context, origin string) (Report, error)
	// Tick is called every second.
	Tick(ctx context.Context) (Report, error)
}

// Pending describes what a sink has collected.
type Pending struct {
	// Ready means that a transaction has ended, Full that reading must wait.
	Ready, Full bool
	// Busy means that so much has come that more is likely to follow at once.
	Busy bool
}

// linger is how long a busy input may take to fill a batch.
const linger = 50 * time.Millisecond

// Feed moves the input into sink until it ends, and acknowledges to its source.
// When ctx ends it stores what has been read whole, and stops.
func Feed(ctx context.Context, input Input, sink Sink) error {
	for _, name := range input.Files {
		if _, err := os.Stat(name); err != nil && name != "-" {
			return err
		}
	}
	if len(input.Files) == 0 {
		input.Files = []string{"-"}
	}
	in := &intake{sink: sink, maxLine: input.MaxLine, framer: framer{collector: sink}, wake: make(chan struct{}, 1)}
	in.room.L = &in.mu
	go in.run(input.Files)

	f := feeder{in: in}
	defer f.hangUp()
	err := f.run(ctx)
	if errors.Is(err, io.EOF) {
		f.tell(Report{Done: true})
		return nil
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if errors.Is(err, context.Canceled) && (in.live || !in.started) {
		return nil // the source keeps what was not acknowledged
	}
	return err
}

type feeder struct {
	in       *intake
	source   *source
	deadline <-chan time.Time // ends the lingering
}

func (f *feeder) run(ctx context.Context) error {
	for tick, overdue := time.Tick(time.Second), false; ; {
		stopping := ctx.Err() != nil
		greeted, cut, err := f.take(overdue || stopping)
		overdue = false
		var report Report
		switch {
		case greeted != nil:
			f.hangUp()
			f.source = greeted
			if report, err = f.in.sink.Holds(ctx, greeted.origin); err == nil {
				_ = send(f.source.link, report) // even when empty
			}
		case cut:
			report, err = f.in.sink.Deliver(ctx)
			f.tell(report)
		case err == nil:
			select {
			case <-f.in.wake:
			case <-ctx.Done():
			case <-f.deadline:
				overdue = true
			case <-tick:
				report, err = f.in.sink.Tick(ctx)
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

// take picks the next piece of work: a new source, a batch, or the end of the input.
func (f *feeder) take(now bool) (greeted *source, cut bool, end error) {
	in := f.in
	in.mu.Lock()
	defer in.mu.Unlock()
	switch pending := in.sink.Pending(); {
	case in.greeted != nil:
		greeted, in.greeted = in.greeted, nil
	case pending.Full || pending.Ready && (!pending.Busy || now || in.end != nil):
		in.sink.Cut()
		in.room.Signal()
		cut, f.deadline = true, nil
	case pending.Ready && f.deadline == nil:
		f.deadline = time.After(linger)
	default:
		end = in.end
	}
	return greeted, cut, end
}

// tell ignores failure: a source's death shows as the end of the input.
func (f *feeder) tell(report Report) {
	if f.source != nil && (report.Done || len(report.Held)+len(report.Safe) > 0) {
		_ = send(f.source.link, report)
	}
}

func (f *feeder) hangUp() {
	if f.source != nil {
		_ = f.source.Close()
	}
}
