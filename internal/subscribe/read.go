package subscribe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/health"
)

// errSinkAhead means that a sink has answered late, so there may be much to skip.
var errSinkAhead = errors.New("the sink has said where it is")

// read follows the stream with a consumer of its own, which holds no position worth keeping.
func (s *subscriber) read(ctx context.Context, conn *broker.Conn, stream *broker.Stream) error {
	start, err := s.seek(ctx, stream)
	if err != nil {
		return err
	}
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Description: broker.ReaderDescription, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: start,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Minute,
	})
	if err != nil {
		return fmt.Errorf("read stream %s: %w", stream.Name, err)
	}
	defer deleteConsumer(ctx, conn, stream, consumer.CachedInfo().Name)
	bounded := s.config.Until != ""
	if bounded && (start > s.until || consumer.CachedInfo().NumPending == 0) {
		return nil
	}
	// A limit below the size of one message would stall without an error.
	messages, err := consumer.Messages(jetstream.PullMaxBytes(2*int(conn.Conn().MaxPayload())),
		jetstream.PullExpiry(40*time.Second), jetstream.PullHeartbeat(15*time.Second), jetstream.WithMessagesErrOnMissingHeartbeat(true))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	health.Working()
	slog.Info("following", "stream", stream.Name, "sequence", start)

	for count := uint64(1); ; count++ {
		message, err := messages.Next()
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		meta, err := message.Metadata()
		if err != nil {
			return err
		}
		if meta.Sequence.Consumer != count {
			return fmt.Errorf("a message was lost on the way from the broker: %w", broker.ErrTryAgain)
		}
		if err := s.handle(message, meta); err != nil {
			return err
		}
		if bounded && (meta.Sequence.Stream >= s.until || meta.NumPending == 0) {
			return nil
		}
		if !s.heardSink && s.out.HasReported() {
			return errSinkAhead
		}
	}
}

// deleteConsumer is a courtesy: the broker drops an unused one by itself, but counts it against its cap until then.
func deleteConsumer(ctx context.Context, conn *broker.Conn, stream *broker.Stream, name string) {
	if conn.IsConnected() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = stream.DeleteConsumer(ctx, name)
	}
}

// handle writes a message's transactions. One that is refused holds up no other origin; its own will show a gap.
func (s *subscriber) handle(message jetstream.Msg, meta *jetstream.MsgMetadata) error {
	envelope, err := broker.ReadEnvelope(s.config.Stream, message.Subject(), message.Headers())
	name := fmt.Sprintf("stream %s, message %d", s.config.Stream, meta.Sequence.Stream)
	switch {
	case errors.Is(err, broker.ErrNewerFormat):
		return fmt.Errorf("%s: %w", name, err)
	case err != nil:
		err = refusal{fmt.Errorf("%s: %w", name, err)}
	default:
		s.subjects[message.Subject()] = true
		// natspub has checked the rows. They are checked again where a bad one could stop the sink for other origins.
		s.decoder.SkimRows = s.id == "" && len(s.subjects) == 1
		err = s.assemble(message.Subject(), envelope, message.Data(), name)
	}
	if _, refused := errors.AsType[refusal](err); refused {
		slog.Error("refused a message", "subject", message.Subject(), "cause", err)
		s.refused++
		health.Refused.Inc()
	} else if err != nil {
		return err
	}
	s.last = broker.Stored{Sequence: meta.Sequence.Stream, Time: meta.Timestamp}
	return s.out.Flush()
}

// refusal is something wrong with a message's content.
type refusal struct{ error }
