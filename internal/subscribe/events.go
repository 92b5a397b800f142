package subscribe

import (
	"bytes"
	"io"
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
	// spool has what came before text, if the transaction is large.
	spool *broker.Spool
	// pieces is how many events are still to come of a line that was too large for one.
	pieces int
	parser format.Parser
}

// join writes the transaction that an event completes.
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
	if event.More {
		return j.spill()
	}
	defer j.dropSpool()
	j.text = append(j.text, j.commit...)
	var text io.Reader = bytes.NewReader(j.text)
	if j.spool != nil {
		text = io.MultiReader(j.spool, text)
	}
	return s.emit(event.Held.Origin, name, text)
}

func (j *joiner) spill() (err error) {
	if len(j.text) <= broker.MaxText {
		return nil
	}
	if j.spool == nil {
		if j.spool, err = broker.NewSpool(); err != nil {
			return err
		}
	}
	err, j.text = j.spool.Add(j.text), j.text[:0]
	return err
}

func (j *joiner) dropSpool() {
	if j.spool != nil {
		j.spool.Close()
		j.spool = nil
	}
}

func (j *joiner) start(event broker.Envelope) {
	j.dropSpool()
	j.text, j.commit, j.pieces = j.text[:0], j.commit[:0], 0
	if begin, err := j.parser.Parse(event.Begin); err == nil && !event.Loose { // ReadEnvelope has read it too
		j.text = append(append(j.text, event.Begin...), '\n')
		j.commit = format.AppendCommit(j.commit, new(begin.Header()), begin.Stamp.Position)
	}
}
