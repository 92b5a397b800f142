package subscribe

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
)

// joiner makes a transaction's lines out of its plain events.
type joiner struct {
	last   broker.Envelope
	text   []byte
	commit []byte
	// parts counts the pieces of text that have been passed on.
	parts uint64
	// pieces is how many events are still to come of a line that was too large for one.
	pieces int
	parser format.Parser
}

// join passes the lines on as if they had come packed.
func (s *subscriber) join(message jetstream.Msg, event broker.Envelope, name string) error {
	j := &s.joiner
	follows := j.last.More && event.Writer == j.last.Writer && event.Number == j.last.Number+1
	if j.last = event; event.Number == 1 {
		j.start(event)
	} else if !follows {
		j.last.More = false
		return s.missedStart(event)
	}
	if event.Parts > 0 {
		j.pieces = event.Parts
	} else if !strings.HasSuffix(message.Subject(), ".heartbeat") {
		if j.text, j.pieces = append(j.text, message.Data()...), max(j.pieces-1, 0); j.pieces == 0 {
			j.text = append(j.text, '\n')
		}
	}
	if !event.More {
		if j.text = append(j.text, j.commit...); j.parts == 0 {
			s.dropRun(eventsRun)
			return s.emit(event.Held.Origin, name, bytes.NewReader(j.text))
		}
	}
	for len(j.text) > broker.MaxText || !event.More && len(j.text) > 0 {
		size := min(len(j.text), broker.MaxText)
		part := broker.Envelope{Writer: event.Writer, Number: j.parts + 1, First: j.parts, More: event.More || size < len(j.text), Held: event.Held}
		packed, err := broker.Pack("", part, j.text[:size], nil)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		j.text, j.parts = j.text[size:], j.parts+1
		if err := s.assemble(eventsRun, part, packed.Data, name); err != nil {
			return err
		}
	}
	return nil
}

const eventsRun = "events"

func (j *joiner) start(event broker.Envelope) {
	j.text, j.commit, j.parts, j.pieces = j.text[:0], j.commit[:0], 0, 0
	if begin, err := j.parser.Parse(event.Begin); err == nil && !event.Loose { // ReadEnvelope has read it too
		j.text = append(append(j.text, event.Begin...), '\n')
		j.commit = format.AppendCommit(j.commit, new(begin.Header()), begin.Stamp.Position)
	}
}
