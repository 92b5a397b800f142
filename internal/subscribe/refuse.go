package subscribe

import (
	"log/slog"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/health"
)

// refusal is something wrong with a message's content.
type refusal struct{ error }

// refuse passes over a message. Its envelope is empty if that cannot be trusted.
func (s *subscriber) refuse(subject string, envelope *broker.Envelope, cause error) {
	slog.Error("refused a message", "subject", subject, "cause", cause)
	s.refused++
	health.Refused.Inc()
	if _, known := s.position(&envelope.Held); !known && envelope.Held.Position != 0 && envelope.Held.Batch == "" {
		s.headless[envelope.Held.Origin] = true
	}
}

// checkHasStart stands in for the gap that a sink without a position cannot see: it would start after the refused message, which may be its snapshot.
func (e *emitter) checkHasStart(stamp *format.Stamp) error {
	if _, known := e.position(stamp); known || !e.headless[stamp.Origin] {
		return nil
	}
	if _, err := e.out.SinkIsOrdered(e.stopping); err != nil { // which waits for one that is late
		return err
	}
	sink, _ := e.out.Held()
	if _, known := sink.Of(stamp.Origin); known {
		return nil
	}
	return fault.Fixf("remove the cause that the log above gives; or, to go without that message, start after it with --from",
		"the first message of %s was refused, so what follows it is not written", stamp.Origin)
}
