package broker

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/internal/fault"
)

// Stream looks up the messages that a stream holds. It is for one goroutine.
type Stream struct {
	jetstream.Stream
	Name string
	// written is the stream that natspub writes, and so the one that the subjects name: this one, or the one that it mirrors.
	written string
	// transaction is that of the last event read, which the next is likely to share.
	transaction eventTransaction
}

// OpenStream fails with jetstream.ErrStreamNotFound if there is none.
func (c *Conn) OpenStream(ctx context.Context, name string) (*Stream, error) {
	stream, err := c.Stream(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", name, err)
	}
	config := stream.CachedInfo().Config
	switch {
	case config.Retention != jetstream.LimitsPolicy:
		return nil, fault.Fixf("let natspub create a stream under another name", "stream %s drops messages once they are read (%s retention)", name, config.Retention)
	case config.Mirror != nil:
		return &Stream{Stream: stream, Name: name, written: config.Mirror.Name}, nil
	case !slices.Contains(config.Subjects, Subjects(name)):
		return nil, fault.Fixf("let natspub create a stream under another name", "stream %s lacks the subject %s, and mirrors no stream", name, Subjects(name))
	}
	return &Stream{Stream: stream, Name: name, written: name}, nil
}

// SubjectOf returns where the stream keeps an origin.
func (s *Stream) SubjectOf(origin string) string {
	if s.HasEvents() {
		return Subjects(s.written)
	}
	return Subject(s.written, origin)
}

// Retention is what a stream keeps. A zero field leaves an existing stream as it is.
type Retention struct {
	MaxAge   time.Duration `placeholder:"AGE" help:"How long the stream keeps messages, such as 36h or 30d (default 14d for a new stream)."`
	MaxBytes int64         `placeholder:"BYTES" help:"Most that the stream keeps; the oldest messages go first (default: no limit)."`
	Replicas int           `placeholder:"N" help:"How many brokers keep a copy (default 1 for a new stream)."`
}

// Stored is a message in the stream. Its Sequence is 0 if there is none.
type Stored struct {
	Envelope
	Sequence uint64
	Time     time.Time
	// Refused is why the Envelope cannot be trusted.
	Refused error
	// Sum is the checksum of a plain event's body.
	Sum uint32
}

func (s *Stream) stored(message *jetstream.RawStreamMsg, err error) (Stored, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return Stored{}, nil
	} else if err != nil {
		return Stored{}, fmt.Errorf("read stream %s: %w", s.Name, err)
	}
	envelope, refused := s.ReadEnvelope(message.Subject, message.Sequence, message.Header)
	stored := Stored{Envelope: envelope, Sequence: message.Sequence, Time: message.Time, Refused: refused}
	if s.HasEvents() {
		stored.Sum = crc32.ChecksumIEEE(message.Data)
	}
	return stored, nil
}

// At returns the message with this sequence.
func (s *Stream) At(ctx context.Context, sequence uint64) (Stored, error) {
	return s.stored(s.GetMsg(ctx, sequence))
}

// Last returns a subject's newest message.
func (s *Stream) Last(ctx context.Context, subject string) (Stored, error) {
	return s.stored(s.GetLastMsgForSubject(ctx, subject))
}

// Next returns a subject's first message from a sequence on.
func (s *Stream) Next(ctx context.Context, subject string, from uint64) (Stored, error) {
	return s.stored(s.GetMsg(ctx, max(from, 1), jetstream.WithGetMsgSubject(subject)))
}

// Subjects lists the subjects that have messages. Plain events are all of one origin, so their subjects count as one.
func (s *Stream) Subjects(ctx context.Context) ([]string, error) {
	if s.HasEvents() {
		_, err := s.Info(ctx)
		return []string{Subjects(s.written)}, err
	}
	info, err := s.Info(ctx, jetstream.WithSubjectFilter(Subjects(s.written)))
	if err != nil {
		return nil, fmt.Errorf("list the subjects of stream %s: %w", s.Name, err)
	}
	return slices.Sorted(maps.Keys(info.State.Subjects)), nil
}

// LastWhere returns a subject's newest message that is early, given its newest of all. Early
// ones must come before all others. It looks near the end first, where most answers lie.
func (s *Stream) LastWhere(ctx context.Context, subject string, last Stored, early func(Stored) bool) (found Stored, err error) {
	if last.Sequence == 0 || early(last) {
		return last, nil
	}
	// All before low is early, and nothing from high on.
	low, high := max(s.CachedInfo().State.FirstSeq, 1), last.Sequence
	for stride := uint64(1); low < high; stride = min(4*stride, high) {
		probe := max(low+(high-low)/2, high-min(stride, high))
		next, err := s.Next(ctx, subject, probe)
		if err != nil {
			return Stored{}, err
		}
		if next.Sequence != 0 && next.Sequence < high && early(next) {
			found, low = next, next.Sequence+1
		} else {
			high = probe
		}
	}
	return found, nil
}
