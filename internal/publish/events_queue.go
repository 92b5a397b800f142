package publish

import (
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
)

// queue puts a line that is too large in pieces, after a notice on its own subject.
func (p *eventPublisher) queue(subject string, line []byte) error {
	if len(line) <= p.maxText {
		return p.queueOne(subject, line)
	}
	p.open.Parts = (len(line) + p.maxText - 1) / p.maxText
	err := p.queueOne(subject, fmt.Appendf(nil, `{"too_large":%d,"parts":%d}`, len(line), p.open.Parts))
	p.open.Parts = 0
	for part := range slices.Chunk(line, p.maxText) {
		if err == nil {
			err = p.queueOne(broker.PartSubject(p.name), part)
		}
	}
	return err
}

var errOtherEvents = fault.Fixf("run with the former filter and max_payload until that transaction is through",
	"the stream ends with a part of this transaction, and the input has other rows for it now")

func (p *eventPublisher) queueOne(subject string, body []byte) error {
	switch p.open.number++; {
	case p.open.number > p.sent:
		p.open.subject, p.open.body = subject, body
		p.pending = append(p.pending, p.open)
	case p.open.number == p.sent && crc32.ChecksumIEEE(body) != p.subject.last.Sum:
		return errOtherEvents
	}
	return nil
}

type event struct {
	subject       string
	body, begin   []byte
	transactionID string
	number        uint64
	more          bool
	broker.EventKind
}
