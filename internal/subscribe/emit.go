package subscribe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pipe"
)

// emitter writes the transactions that the reader does not have yet. It implements pipe.Collector.
type emitter struct {
	*tableFilter
	stopping context.Context
	out      *pipe.Output
	ledger   format.Ledger
	from     format.LSN
	alone    bool
	// headless has the origins of which a message was refused before the reader had a position.
	headless map[string]bool
	// await returns once a transaction that depends on other lanes may be written.
	await func(*format.Stamp) error

	decoder    *format.Decoder
	body, text []byte

	// origin is the one that the message's subject vouches for.
	origin    string
	current   format.Stamp
	timestamp []byte
	skipping  bool
	stopped   error // why writing cannot go on, as opposed to what is wrong with a message
}

func newEmitter(stopping context.Context, out *pipe.Output, filter pattern.Filter, config Config) *emitter {
	return &emitter{
		tableFilter: newTableFilter(filter), stopping: stopping, out: out, ledger: format.Ledger{}, from: config.From.LSN, alone: config.Alone,
		headless: map[string]bool{}, decoder: format.NewDecoder(nil),
	}
}

// position returns how far the reader is in the origin of a stamp, counting --from LSN.
func (e *emitter) position(of *format.Stamp) (format.Stamp, bool) {
	if held, known := e.ledger.Of(of.Origin); known || e.from == 0 {
		return held, known
	}
	return format.Stamp{Origin: of.Origin, Position: e.from, Timeline: of.Timeline}, true
}

// judge applies the position rule without recording the result.
func (e *emitter) judge(stamp *format.Stamp) (take bool, err error) {
	held, known := e.position(stamp)
	if !known {
		return true, nil
	}
	return stamp.Follows(held)
}

func (e *emitter) covers(stamp format.Stamp) bool {
	take, err := e.judge(&stamp)
	return stamp.Position == 0 || !take && err == nil
}

func (e *emitter) emit(origin, name string, text io.Reader) error {
	e.origin = origin
	e.decoder.Reset(stoppable{text, e.stopping})
	framer := pipe.Framer{Collector: e}
	var err error
	for err == nil {
		var line *format.Line
		if line, err = e.decoder.Next(); err != nil {
			err = fmt.Errorf("%s, %w", name, err)
		} else if line.Control != nil {
			err = fmt.Errorf("%s, line %d: a control line has no place in a stream", name, e.decoder.Number())
		} else {
			err = framer.Accept(line, pipe.Place{File: name, Line: e.decoder.Number()})
		}
	}
	if unfinished := framer.End(); errors.Is(err, io.EOF) {
		err = unfinished
	}
	if stop := cmp.Or(e.stopped, e.stopping.Err()); stop != nil || err == nil {
		e.stopped = nil // an output that has failed says so again
		return stop
	}
	if errors.Is(err, broker.ErrSpool) {
		return err
	}
	return refusal{err}
}

// stoppable lets a signal end a large transaction.
type stoppable struct {
	text     io.Reader
	stopping context.Context
}

func (s stoppable) Read(p []byte) (int, error) {
	n, err := s.text.Read(p)
	return n, cmp.Or(err, s.stopping.Err())
}

func (e *emitter) Begin(first *format.Line, at pipe.Place) error {
	if first.Stamp.Origin != e.origin {
		return fmt.Errorf("%s: the line claims to come from %.100q, but its subject is that of %s", at, first.Stamp.Origin, e.origin)
	}
	if len(e.headless) > 0 {
		if e.stopped = e.checkHasStart(&first.Stamp); e.stopped != nil {
			return e.stopped
		}
	}
	take, err := e.judge(&first.Stamp)
	if first.Stamp.Batch != "" { // only main can judge a worker's
		take, err = true, nil
	}
	e.current, e.skipping = first.Stamp, !take && err == nil
	e.current.Filter, e.timestamp = e.current.Filter+e.id, append(e.timestamp[:0], first.Timestamp...)
	// A sink judges for itself, and may serve other origins. Anybody else would not notice.
	if err != nil && !e.out.HasSink() {
		e.current.Position = cmp.Or(e.current.Prev, e.current.Position)
		e.out.Buffer = format.AppendHeartbeat(e.out.Buffer, &e.current, time.Now())
		e.stopped = err
		return err
	}
	if e.skipping {
		return nil
	}
	if e.alone {
		e.current.DropOtherStreams()
		e.current.Filter += "alone" // which a worker, or a database that has read all streams, refuses
	}
	if err == nil && e.current.HasWaits() {
		if e.stopped = e.await(&e.current); e.stopped != nil {
			return e.stopped
		}
	}
	e.out.Began()
	return nil
}

func (e *emitter) Add(line *format.Line, _ pipe.Place) error {
	filtered := e.id != ""
	switch restamped := filtered || e.alone; {
	case e.skipping || filtered && line.Action.ChangesTable() && !e.takes(line):
	case restamped && line.Action == format.Begin:
		e.out.Buffer = format.AppendBegin(e.out.Buffer, new(line.Header()), &e.current)
	case restamped && line.Action == format.Message && line.Stamp.Origin != "":
		e.out.Buffer = format.AppendMessage(e.out.Buffer, new(line.Header()), &e.current, false, line.Prefix, line.Content)
	default:
		if e.out.Buffer = append(append(e.out.Buffer, line.Raw...), '\n'); line.Action.ChangesTable() {
			e.out.CountRow()
		}
	}
	e.stopped = e.out.Spill()
	return e.stopped
}

func (e *emitter) Commit() {
	if !e.skipping {
		e.ledger[e.origin] = e.current
		e.out.Ended(&e.current, e.timestamp)
	}
}

func (e *emitter) Abort() { e.stopped = cmp.Or(e.stopped, e.out.Abort()) }
