package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
)

// subject is one origin's part of the stream. It has one message in flight at most,
// which the broker takes only if the subject still ends where we think.
type subject struct {
	name, origin string
	last         broker.Stored
	// first is the sequence of the first part of an unfinished run, or 0.
	first uint64

	// seen is when the broker was last known to hold last.
	seen    time.Time
	ageing  []ageing
	changed bool
}

func (s *subject) record(ledger format.Ledger) {
	if delete(ledger, s.origin); s.last.Held.Position != 0 {
		ledger[s.origin] = s.last.Held
	}
}

func (p *publisher) subjectOf(ctx context.Context, origin string) (*subject, error) {
	s, err := p.load(ctx, broker.Subject(p.name, origin))
	if err == nil {
		s.origin, s.last.Held.Origin = origin, origin
	}
	return s, err
}

// load reads what the stream holds of a subject, the first time that it is needed.
func (p *publisher) load(ctx context.Context, name string) (*subject, error) {
	if s := p.subjects[name]; s != nil {
		return s, nil
	}
	s := &subject{name: name}
	err := p.retry(ctx, func(ctx context.Context) (err error) {
		if s.last, err = p.stream.Last(ctx, name); err != nil {
			return err
		} else if s.last.Refused != nil {
			return fault.Fix(fmt.Errorf("stream %s, message %d: %w", p.name, s.last.Sequence, s.last.Refused),
				"only natspub may write to "+name+"; if that message is not walpipe's, remove it from the stream")
		}
		return p.loadAges(ctx, s)
	})
	if err != nil {
		return nil, err
	}
	s.origin, p.subjects[name] = s.last.Held.Origin, s
	s.record(p.ledger)
	return s, nil
}

func (p *publisher) send(ctx context.Context, s *subject, text []byte, held format.Stamp, more bool) error {
	envelope := broker.Envelope{Writer: p.writer, Number: s.last.Number + 1, First: s.first, More: more, Ready: p.ready, Held: held, Split: p.split}
	message, err := broker.Pack(p.name, envelope, text, p.body[:0])
	if err != nil {
		return err
	}
	p.body = message.Data
	var sequence uint64
	if err := p.retry(ctx, func(ctx context.Context) error {
		for {
			timed, cancel := context.WithTimeout(ctx, p.conn.Timeout(len(message.Data)))
			ack, err := p.conn.PublishMsg(timed, message, jetstream.WithExpectLastSequencePerSubject(s.last.Sequence), jetstream.WithRetryAttempts(0))
			if cancel(); err == nil {
				sequence = ack.Sequence
				return nil
			} else if !isWrongSequence(err) {
				return fmt.Errorf("publish to stream %s: %w", p.name, err)
			}
			expected := s.last.Sequence
			if sequence, err = p.recheck(ctx, s, envelope); err != nil || sequence != 0 {
				return err
			} else if s.last.Sequence == expected { // an earlier try is still on its way through the cluster
				return fmt.Errorf("stream %s is not ready for the next message: %w", p.name, broker.ErrTryAgain)
			}
		}
	}); err != nil {
		return err
	}
	if p.stored(s, broker.Stored{Envelope: envelope, Sequence: sequence}); !more {
		s.first = 0
	} else if s.first == 0 {
		s.first = sequence
	}
	return nil
}

// stored notes that the subject now ends with a message of ours.
func (p *publisher) stored(s *subject, message broker.Stored) {
	s.last, s.seen, s.changed = message, time.Now(), true
	p.conn.Moved = true
	s.age(message.Held, s.seen.Add(p.hold))
}

func isWrongSequence(err error) bool {
	const inFlight = 10164
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == inFlight)
}

var errOtherEnd = errors.New("no longer ends with this natspub's last message: the broker has lost messages, or a second natspub writes there")

// recheck makes sure that the subject ends with our last message, or with sent, whose sequence it then returns.
func (p *publisher) recheck(ctx context.Context, s *subject, sent broker.Envelope) (uint64, error) {
	last, err := p.stream.Last(ctx, s.name)
	if err != nil {
		return 0, err
	}
	if last.Sequence != 0 && last.Is(sent) {
		return last.Sequence, nil
	}
	if s.first == 0 && cmp.Or(sent.Held.Batch, s.last.Held.Batch) != "" { // a worker sends again whatever was lost
		s.last.Sequence, s.last.Writer, s.last.Number = last.Sequence, last.Writer, last.Number
	}
	if last.Sequence == 0 && s.first == 0 {
		info, err := p.stream.Info(ctx)
		if err != nil {
			return 0, err
		}
		if info.State.FirstSeq > s.last.Sequence { // it has expired
			s.last.Sequence = 0
		}
	}
	if last.Sequence != s.last.Sequence || last.Sequence != 0 && !last.Is(s.last.Envelope) {
		return 0, fault.Restart(fmt.Errorf("%s %w", s.name, errOtherEnd))
	}
	s.seen = time.Now()
	return 0, nil
}
