package subscribe

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/health"
)

// awaitLanes holds a transaction back until the sink has what must come before it from other readers.
// Waiting here rather than in the sink leaves the pipe free for a lane that this member may take over meanwhile.
func (s *subscriber) awaitLanes(ctx context.Context, stream *broker.Stream, stamp *format.Stamp) error {
	isMet := func(w format.Wait) bool { return s.isMet(stamp.Origin, w) }
	waits := slices.DeleteFunc(stamp.Waits(), func(w format.Wait) bool { return !s.isAnothers(stream, stamp.Origin, w.Origin) || isMet(w) })
	if len(waits) == 0 {
		return nil
	}
	if ordered, err := s.out.SinkIsOrdered(s.stopping); err != nil || !ordered {
		return err
	}
	slog.Debug("a transaction depends on another lane", "lane", waits[0].Origin, "position", waits[0].Position.String())
	began, said := time.Now(), false
	for pause := time.Millisecond; ; pause = min(pause*3/2, 250*time.Millisecond) {
		if err := s.askSink(); err != nil {
			return err
		}
		if waits = slices.DeleteFunc(waits, isMet); len(waits) == 0 {
			health.Working()
			return nil
		}
		if !said && time.Since(began) > 2*silence {
			said = true
			health.Waiting("waiting for the reader of " + waits[0].Origin)
			slog.Warn("waiting until the database has applied another lane", "lane", waits[0].Origin, "position", waits[0].Position.String(),
				"hint", "start that lane's `natssub | pgapply`; if that waits too, the lane has expired (docs/runbook.md, Gap); if this database takes no other stream, give --alone")
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// isAnothers is false of a lane that this natssub reads, since the stream has it in the right order.
func (s *subscriber) isAnothers(stream *broker.Stream, current, origin string) bool {
	return !format.SameStream(current, origin) || s.group != nil && !slices.Contains(s.share.subjects, stream.SubjectOf(origin))
}

func (s *subscriber) isMet(current string, w format.Wait) bool {
	held, _ := s.ledger.Of(w.Origin)
	if format.SameStream(current, w.Origin) { // of which --from speaks too
		held, _ = s.position(&format.Stamp{Origin: w.Origin})
	}
	return held.Position >= w.Position
}

// askSink takes the sink's word where that is ahead of what has been written here.
func (s *subscriber) askSink() error {
	held, err := s.out.AskHeld(s.stopping)
	for _, stamp := range held {
		if stamp.Position > s.ledger[stamp.Origin].Position {
			s.ledger[stamp.Origin] = stamp
		}
	}
	return err
}
