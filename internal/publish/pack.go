package publish

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/pipe"
)

// publisher is the sink for packed messages in one stream.
type publisher struct {
	*link
	hold     time.Duration
	writer   string
	tally    *pipe.Tally
	split    broker.Split
	subjects map[string]*subject // by name
	// ledger includes what is packed and not yet sent.
	ledger format.Ledger
	packer
}

func (r *run) newPublisher(stream string, tally *pipe.Tally) *publisher {
	return &publisher{link: r.linkTo(stream), hold: r.Hold, writer: r.writer, tally: tally, subjects: map[string]*subject{}, ledger: format.Ledger{}}
}

// packer is the text that waits to be sent, all of one subject.
type packer struct {
	subject *subject
	text    []byte
	body    []byte // memory for the compressed text
	// whole is the last transaction that ends in text.
	whole format.Stamp
	// ready is for the envelope.
	ready format.LSN
	// current is the transaction being packed, and skipping says that the stream already has it.
	current  format.Stamp
	skipping bool
}

// NewLines implements pipe.Sink.
func (p *publisher) NewLines() *text { return &text{} }

// Deliver implements pipe.Sink.
func (p *publisher) Deliver(ctx context.Context, batch *pipe.Batch[*text]) (pipe.Report, error) {
	var err error
	for i := 0; i < len(batch.Transactions) && err == nil; i++ {
		t := &batch.Transactions[i]
		err = p.pack(ctx, t, batch.Lines.bytes[t.From:t.To])
	}
	if err == nil {
		err = p.flush(ctx, batch.Transactions[len(batch.Transactions)-1].Unfinished)
	}
	return p.report(), err
}

func (p *publisher) pack(ctx context.Context, t *pipe.Transaction, lines []byte) error {
	if t.Aborted {
		if !p.skipping { // readers drop a run that does not go on
			p.subject.first = 0
			p.subject.record(p.ledger)
		}
		return nil
	}
	if !t.Continued {
		if p.current = t.Stamp; t.Stamp.Origin == "" {
			p.current = p.ownStamp()
			lines = p.withStamp(t, lines)
		}
		if err := p.begin(ctx, len(lines)); err != nil {
			return fmt.Errorf("%w (%s)", err, t.At)
		}
	}
	for !p.skipping && len(lines) > 0 {
		if len(p.text) >= p.maxText {
			if err := p.flush(ctx, true); err != nil {
				return err
			}
		}
		n := min(len(lines), p.maxText-len(p.text))
		p.text, lines = append(p.text, lines[:n]...), lines[n:]
	}
	if !t.Unfinished {
		if p.tally.Count(!p.skipping); !p.skipping && p.current.Position > p.whole.Position {
			p.whole = p.current
			p.whole.After, p.whole.Carries, p.whole.In, p.whole.By, p.whole.Layout = "", "", "", "", "" // which could outgrow a header
		}
	}
	return nil
}

// begin judges the current transaction, and starts a new message unless it fits in this one.
func (p *publisher) begin(ctx context.Context, size int) (err error) {
	if p.subject == nil || p.subject.origin != p.current.Origin {
		if err := p.flush(ctx, false); err != nil {
			return err
		}
		if p.subject, err = p.subjectOf(ctx, p.current.Origin); err != nil {
			return err
		}
		if err := p.subject.checkNotSplit(); err != nil {
			return err
		}
		p.whole = p.subject.last.Held
	}
	refusal := p.admit(p.current.Batch != "") // a worker's resends must get through: only main knows what it has
	if refusal != nil || !p.skipping && (len(p.text)+size > p.maxText || p.subject.first != 0) {
		err = p.flush(ctx, false)
	}
	return cmp.Or(err, refusal)
}

// admit sets skipping by the position rule, unless the current transaction is to be taken regardless.
func (p *publisher) admit(regardless bool) error {
	_, known := p.ledger[p.current.Origin]
	if regardless {
		delete(p.ledger, p.current.Origin)
	}
	taken, refusal := p.ledger.Admit(p.current)
	if p.skipping = !taken; taken && !known {
		pipe.LogStart(p.current)
	}
	return refusal
}

// ownStamp gives lines from other programs an origin of this run's own, so that readers of the stream take them once.
func (p *publisher) ownStamp() format.Stamp {
	origin := "lines@" + p.writer
	return format.Stamp{Origin: origin, Prev: p.ledger[origin].Position, Position: p.ledger[origin].Position + 1}
}

// withStamp puts the current stamp on such lines.
func (p *publisher) withStamp(t *pipe.Transaction, lines []byte) []byte {
	if t.Loose {
		var header format.Header
		return format.AppendCommit(append(format.AppendBegin(nil, &header, &p.current), lines...), &header, p.current.Position)
	}
	first, rest, _ := bytes.Cut(lines, []byte{'\n'})
	return append(format.AppendBegin(nil, new(headerOf(new(format.Parser), first)), &p.current), rest...)
}

// flush sends the text. More says that it ends inside a transaction.
func (p *publisher) flush(ctx context.Context, more bool) error {
	if len(p.text) == 0 {
		return nil
	}
	err := p.send(ctx, p.subject, p.text, p.whole, more)
	p.text = p.text[:0]
	return err
}
