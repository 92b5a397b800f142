package subscribe

import (
	"bytes"
	"fmt"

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
	parts  uint64
	parser format.Parser
}

// join passes the lines on as if they had come packed.
func (s *subscriber) join(message jetstream.Msg, event broker.Envelope, name string) error {
	j := &s.joiner
	follows := j.last.More && event.Writer == j.last.Writer && event.Number == j.last.Number+1
	if j.last = event; event.Number == 1 {
		j.start(event, message)
	} else if follows {
		j.text = append(append(j.text, message.Data()...), '\n')
	} else {
		j.last.More = false
		return s.missedStart(event)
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

func (j *joiner) start(event broker.Envelope, message jetstream.Msg) {
	j.text, j.commit, j.parts = j.text[:0], j.commit[:0], 0
	if first, err := j.parser.Parse(message.Data()); err == nil && first.Action == format.Message && first.Stamp.Origin != "" {
		j.text = append(append(j.text, message.Data()...), '\n') // it stands outside any transaction
		return
	} else if j.text = append(append(j.text, event.Begin...), '\n'); err != nil || first.Action != format.Begin { // else a heartbeat
		j.text = append(append(j.text, message.Data()...), '\n')
	}
	if begin, err := j.parser.Parse(event.Begin); err == nil { // as ReadEnvelope has found
		j.commit = format.AppendCommit(j.commit, new(begin.Header()), begin.Stamp.Position)
	}
}
