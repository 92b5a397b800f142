package publish

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pipe"
)

// eventPublisher is the sink for plain events. The whole stream is its one subject.
type eventPublisher struct {
	*publisher
	parser format.Parser
	// pending waits to be sent. An unfinished transaction's last event stays there until it is known whether more follow.
	pending []event
	// open is the current transaction's latest event, and sent how many of its events the stream has already.
	open event
	sent uint64
	// tail is the stream's last sequence, if synced.
	tail   uint64
	synced bool
}

// NewLines implements pipe.Sink.
func (p *eventPublisher) NewLines() *addressed[string] {
	type kind struct {
		pattern.Name
		action format.Action
	}
	subjects := map[kind]string{}
	return &addressed[string]{address: func(line *format.Line) string {
		of := kind{pattern.Name{Schema: line.Schema, Table: line.Table}, line.Action}
		if subjects[of] == "" || line.Action == format.Message {
			subjects[of] = broker.EventSubject(p.name, line)
		}
		return subjects[of]
	}}
}

// Deliver implements pipe.Sink.
func (p *eventPublisher) Deliver(ctx context.Context, batch *pipe.Batch[*addressed[string]]) (pipe.Report, error) {
	var refusal error
	for i := 0; i < len(batch.Transactions) && refusal == nil; i++ {
		t := &batch.Transactions[i]
		if refusal = p.add(ctx, t, batch.Lines); refusal != nil {
			refusal = fmt.Errorf("%w (%s)", refusal, t.At)
		}
	}
	kept := len(p.pending)
	if refusal == nil && batch.Transactions[len(batch.Transactions)-1].Unfinished && kept > 0 {
		kept--
	}
	err := p.sendEvents(ctx, p.pending[:kept])
	if p.pending = append(p.pending[:0], p.pending[kept:]...); len(p.pending) > 0 {
		p.pending[0].body = bytes.Clone(p.pending[0].body) // the batch's memory is used again
	}
	return p.report(), cmp.Or(err, refusal)
}

func (p *eventPublisher) add(ctx context.Context, t *pipe.Transaction, lines *addressed[string]) error {
	if t.Aborted {
		if p.pending = p.pending[:0]; !p.skipping {
			p.subject.record(p.ledger)
		}
		return nil
	}
	marks := lines.marks[t.From:t.To]
	if !t.Continued {
		if err := p.beginEvents(ctx, t, lines.line(marks[0])); err != nil {
			return err
		}
	}
	for _, m := range marks {
		if p.skipping || m.to == "" {
			continue
		}
		if err := p.queue(m.to, bytes.TrimSuffix(lines.line(m), []byte{'\n'})); err != nil {
			return err
		}
	}
	if t.Unfinished {
		return nil
	}
	if p.tally.Count(!p.skipping); p.skipping {
		return nil
	}
	if p.open.number == 0 && !p.interrupts() {
		if err := p.queue(broker.HeartbeatSubject(p.name), p.open.begin); err != nil {
			return err
		}
	}
	if p.open.number > p.sent {
		p.pending[len(p.pending)-1].more = false
	} else if p.sent > 0 {
		return errOtherEvents
	}
	return nil
}

// beginEvents judges a transaction, and goes on with one that an earlier run has published in part.
func (p *eventPublisher) beginEvents(ctx context.Context, t *pipe.Transaction, first []byte) (err error) {
	if p.current = t.Stamp; t.Stamp.Origin == "" {
		p.current = p.ownStamp()
	}
	if err := p.checkOrigin(ctx); err != nil {
		return err
	}
	held := p.ledger[p.current.Origin]
	if err := p.admit(p.current.Batch != held.Batch); err != nil || p.skipping { // an outbox's positions compare only within a batch
		return err
	}
	if p.current.Batch == "" { // Prev is the stream's position until the last event, and the source may have released all up to held
		p.current.Prev = max(p.current.Prev, held.Position)
	}
	begin := format.AppendBegin(nil, new(headerOf(&p.parser, first)), &p.current)
	p.open, p.sent = event{begin: begin[:len(begin)-1], transactionID: broker.TransactionID(&p.current), more: true}, 0
	p.open.Loose = t.Loose && t.Stamp.Origin != ""
	if last := &p.subject.last; len(p.pending) == 0 && last.More && last.Writer == p.open.transactionID {
		p.sent = last.Number
	}
	return nil
}

// checkOrigin keeps a stream to one origin, as only its last event tells what it holds. A new run of the same name may take over.
func (p *eventPublisher) checkOrigin(ctx context.Context) (err error) {
	first := p.subject == nil
	if first {
		if p.subject, err = p.load(ctx, broker.Subjects(p.name)); err != nil {
			return err
		}
	}
	had, _, _ := strings.Cut(p.subject.origin, "@")
	if first && (had == "" || strings.HasPrefix(p.current.Origin, had+"@")) {
		p.subject.origin = p.current.Origin
	}
	if p.subject.origin != p.current.Origin {
		return fault.Fixf("give each origin a stream of its own", "stream %s has the plain events of %s, and these lines come from %s", p.name, p.subject.origin, p.current.Origin)
	}
	return nil
}

// interrupts reports whether the current transaction would come between the parts of one that is about to be sent again.
func (p *eventPublisher) interrupts() bool {
	if len(p.pending) > 0 || !p.subject.last.More {
		return false
	}
	unfinished, err := p.parser.Parse(p.subject.last.Begin)
	return err == nil && unfinished.Stamp.Origin == p.current.Origin && p.current.Position < unfinished.Stamp.Position
}
