package subscribe

import (
	"cmp"
	"context"
	"log/slog"
	"math"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pipe"
)

// seek returns the sequence to read from. The last one read is only a hint: it
// counts if the stream still has that very message there, and otherwise positions decide.
func (s *subscriber) seek(ctx context.Context, stream *broker.Stream) (uint64, error) {
	if s.adoptSinkPositions() {
		s.last = broker.Stored{}
	}
	if s.last.Sequence != 0 {
		if there, err := stream.At(ctx, s.last.Sequence); err != nil || there.Sequence != 0 && there.Time.Equal(s.last.Time) {
			return s.last.Sequence + 1, err
		}
	}
	for subject := range s.runs {
		s.dropRun(subject)
	}
	subjects, err := stream.Subjects(ctx)
	if err != nil {
		return 0, err
	}
	if s.joiner.last = (broker.Envelope{}); s.group != nil {
		subjects = s.share.subjects
	}
	state := stream.CachedInfo().State
	if held := pipe.Stamps(s.ledger); state.Msgs == 0 && state.LastSeq > 0 && len(held) > 0 && held[0].Batch == "" {
		const message = "all of the stream's messages have expired, so only the next one can show whether there is a gap"
		if s.config.Until != "" {
			return 0, fault.Fixf("start the source's pipeline, and then this one again", "possible gap in %s after %s: "+message, held[0].Origin, held[0].Position)
		}
		slog.Warn(message, "stream", stream.Name)
	}
	start := state.LastSeq + 1
	for _, subject := range subjects {
		from, err := s.seekSubject(ctx, stream, subject)
		if err != nil {
			return 0, err
		}
		start = min(start, from)
	}
	return max(start, 1), nil
}

// seekSubject returns a sequence before which the subject has nothing new.
func (s *subscriber) seekSubject(ctx context.Context, stream *broker.Stream, subject string) (uint64, error) {
	last, err := stream.Last(ctx, subject)
	if err != nil || last.Sequence == 0 {
		return math.MaxUint64, err
	}
	whole, _ := format.SplitOrigin(last.Held.Origin)
	s.origins[whole] = true
	var covered broker.Stored
	if _, known := s.position(&last.Held); known || last.Refused != nil {
		covered, err = stream.LastWhere(ctx, subject, last, func(m broker.Stored) bool { return m.Refused == nil && s.covers(m.Held) })
	}
	switch {
	case err != nil:
		return 0, err
	case covered.More:
		return cmp.Or(covered.First, covered.Sequence), nil
	case covered.Sequence == last.Sequence:
		return math.MaxUint64, nil
	}
	next, err := stream.Next(ctx, subject, covered.Sequence+1)
	return cmp.Or(next.Sequence, covered.Sequence+1), err
}

// skipToEnd is --from now.
func (s *subscriber) skipToEnd(ctx context.Context, stream *broker.Stream) error {
	subjects, err := stream.Subjects(ctx)
	for _, subject := range subjects {
		last, err := stream.Last(ctx, subject)
		if err != nil {
			return err
		}
		if last.Refused == nil && last.Held.Position != 0 {
			s.ledger[last.Held.Origin] = last.Held
		}
	}
	return err
}

// adoptSinkPositions takes the sink's word, once, and reports whether that was now.
func (s *subscriber) adoptSinkPositions() bool {
	held, answered := s.out.Held()
	if s.heardSink || !answered {
		return false
	}
	for origin, stamp := range held {
		if s.last.Sequence == 0 || stamp.Position > s.ledger[origin].Position {
			s.ledger[origin] = stamp
		}
	}
	s.heardSink = true
	return true
}
