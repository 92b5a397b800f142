package publish

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/internal/broker"
)

// burstBytes keeps the broker busy between two answers, and is far below what it queues.
const burstBytes = 4 << 20

// sendEvents returns once the stream ends with the events.
func (p *eventPublisher) sendEvents(ctx context.Context, events []event) (err error) {
	for from, size, i := 0, 0, 0; i < len(events) && err == nil; i++ {
		if size += len(events[i].body); size > 2*burstBytes || i == len(events)-1 {
			from, size, err = i+1, 0, p.sendBurst(ctx, events[from:i+1])
		}
	}
	return err
}

func (p *eventPublisher) sendBurst(ctx context.Context, events []event) error {
	return p.retry(ctx, func(ctx context.Context) (err error) {
		if !p.synced {
			if events, err = p.unsent(ctx, events); err != nil {
				return err
			}
		}
		if len(events) > 0 {
			err = p.burst(ctx, events)
		}
		p.synced = err == nil
		return err
	})
}

// unsent finds out how much of an earlier try was stored.
func (p *eventPublisher) unsent(ctx context.Context, events []event) ([]event, error) {
	info, err := p.stream.Info(ctx) // first, so that whatever arrives meanwhile makes the next burst fail
	if err != nil {
		return events, err
	}
	p.tail = info.State.LastSeq
	last, err := p.stream.Last(ctx, p.subject.name)
	if err != nil {
		return events, err
	}
	if at := slices.IndexFunc(events, func(e event) bool { return e.number == last.Number && e.transactionID == last.Writer }); at >= 0 {
		p.stored(p.subject, last)
		return events[at+1:], nil
	}
	_, err = p.recheck(ctx, p.subject, broker.Envelope{})
	return events, err
}

// burst uses JetStream's fast ingest, which stops at the first message that it cannot store, so that no hole forms.
// Expected sequences alone would let the rest through once another writer's message had made up the number.
func (p *eventPublisher) burst(ctx context.Context, events []event) error {
	const start, more, commit = "0", "1", "2"
	conn, inbox := p.conn.Conn(), nats.NewInbox()
	answers, err := conn.SubscribeSync(inbox + ".>")
	if err != nil {
		return err
	}
	defer func() { _ = answers.Unsubscribe() }()
	message, size := nats.Msg{Header: nats.Header{jetstream.ExpectedLastSeqHeader: {""}}}, 0
	for i, e := range events {
		operation := more
		if i == len(events)-1 {
			operation = commit
		} else if i == 0 {
			operation = start
		}
		message.Subject, message.Data, size = e.subject, e.body, size+len(e.body)+len(e.begin)
		message.Reply = inbox + ".65535.fail." + strconv.Itoa(i+1) + "." + operation + ".$FI"
		message.Header[jetstream.ExpectedLastSeqHeader][0] = strconv.FormatUint(p.tail+uint64(i), 10)
		broker.SetEventHeader(message.Header, e.transactionID, e.begin, e.number, e.more, e.EventKind)
		if err := conn.PublishMsg(&message); err != nil {
			return fmt.Errorf("publish to stream %s: %w", p.name, err)
		}
	}
	// Only the link may be slow. A burst that has crossed it and gets no answer was dropped, as in an election.
	const storingOverLink = 64
	sending, cancel := context.WithTimeout(ctx, p.conn.Timeout(size))
	defer cancel()
	err = conn.FlushWithContext(sending)
	storing, cancel := context.WithTimeout(ctx, p.conn.Timeout(size/storingOverLink))
	defer cancel()
	end := p.tail + uint64(len(events))
	if err == nil {
		err = awaitCommit(storing, answers, end)
	}
	if err != nil {
		return fmt.Errorf("publish to stream %s: %w", p.name, err)
	}
	envelope, err := p.stream.ReadEnvelope(message.Subject, end, message.Header)
	p.tail = end
	p.stored(p.subject, broker.Stored{Envelope: envelope, Sequence: end, Sum: crc32.ChecksumIEEE(message.Data)})
	return err
}

var errPartlyStored = fmt.Errorf("the stream has not taken all events: %w", broker.ErrTryAgain)

func awaitCommit(ctx context.Context, answers *nats.Subscription, end uint64) error {
	for {
		message, err := answers.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		var answer struct {
			Type     string              `json:"type"` // empty on the last
			Sequence uint64              `json:"seq"`
			Error    *jetstream.APIError `json:"error"`
		}
		const unknownBatch = 10208 // as after a change of leader
		switch err := json.Unmarshal(message.Data, &answer); {
		case err != nil:
			return errors.New("the broker's answer cannot be read")
		case answer.Error != nil && !isWrongSequence(answer.Error) && answer.Error.ErrorCode != unknownBatch:
			return answer.Error
		case answer.Error != nil || answer.Type == "" && answer.Sequence != end:
			return errPartlyStored
		case answer.Type == "":
			return nil
		}
	}
}
