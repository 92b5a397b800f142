package sdk

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/subscribe"
)

// Event is what an application has enqueued. Any role of the source database can make one, so trust it no further than that.
type Event struct{ Topic, Payload string }

// Cursor is a place in a stream, as text that can be stored. The empty one is the start.
type Cursor string

// Broker says how to reach NATS: the URL in NATS, and any credentials, as natssub's flags do.
type Broker = broker.Flags

// Receive calls handle with the events of each transaction after a cursor, in order, until ctx ends or handle fails.
// Storing the cursor together with the events' effects handles each exactly once. In quiet times
// handle is called once a minute with no events, so that the stored cursor does not fall out of the stream.
// A fleet's events, from main and from workers, are all on main's stream. Lost connections are retried; a gap is an error.
func Receive(ctx context.Context, from Broker, stream string, after Cursor, handle func(events []Event, next Cursor) error) error {
	r := &receiver{ledger: format.Ledger{}, handle: handle, handled: time.Now()}
	if after != "" {
		if err := json.Unmarshal([]byte(after), &r.ledger); err != nil {
			return fmt.Errorf("read the cursor: %w", err)
		}
	}
	reading, stop := context.WithCancel(ctx)
	defer stop()
	sourceErr, err := pipe.Join(func(out *os.File) error {
		return subscribe.Run(reading, subscribe.Config{Flags: from, Stream: stream}, out)
	}, func(in *os.File) error {
		defer stop()
		return pipe.Feed(ctx, pipe.Input{Stdin: in}, 1<<20, r)
	})
	return withHint(cmp.Or(r.failed, ctx.Err(), sourceErr, err))
}

// receiver is a pipe.Sink that keeps only events.
type receiver struct {
	ledger  format.Ledger
	handle  func([]Event, Cursor) error
	pending []Event // of the transaction that has not ended yet
	failed  error
	handled time.Time
}

func (r *receiver) Deliver(_ context.Context, batch *pipe.Batch[*events]) (pipe.Report, error) {
	for _, t := range batch.Transactions {
		if r.pending = append(r.pending, batch.Lines.list[t.From:t.To]...); t.Unfinished {
			break
		}
		events := r.pending
		if r.pending = nil; t.Aborted {
			continue
		}
		taken, err := r.ledger.Admit(t.Stamp)
		if taken && (len(events) > 0 || time.Since(r.handled) > time.Minute) {
			r.handled = time.Now()
			cursor, _ := json.Marshal(r.ledger, json.Deterministic(true)) // stamps are valid text
			err = r.handle(events, Cursor(cursor))
		}
		if r.failed = err; err != nil {
			return pipe.Report{}, err
		}
	}
	return pipe.Report{}, nil
}

func (r *receiver) Holds(context.Context, string) (pipe.Report, error) {
	return pipe.Report{Held: pipe.Stamps(r.ledger)}, nil
}

func (r *receiver) Tick(context.Context) (pipe.Report, error) { return pipe.Report{}, nil }
func (r *receiver) NewLines() *events                         { return &events{} }

type events struct {
	list []Event
	size int
}

func (e *events) Add(line *format.Line, _ pipe.Place) {
	if line.Action == format.Message {
		e.list, e.size = append(e.list, Event{line.Prefix, string(line.Content)}), e.size+len(line.Raw)
	}
}

func (e *events) Truncate(length int) {
	if e.list = e.list[:length]; length == 0 {
		e.size = 0
	}
}

func (e *events) Len() int                      { return len(e.list) }
func (e *events) Size() int                     { return e.size }
func (e *events) CopyTail(from int, to *events) { to.list = append(to.list, e.list[from:]...) }
