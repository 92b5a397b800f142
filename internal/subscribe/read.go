package subscribe

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/format"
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
	s.deleteConsumer(ctx, conn, stream) // one that a lost connection has left
	s.consumer = "natssub-" + rand.Text()[:12]
	defer s.deleteConsumer(ctx, conn, stream)
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Name: s.consumer, FilterSubjects: s.share.subjects,
		Description: broker.ReaderDescription, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: start,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Minute,
	})
	if err != nil {
		return fmt.Errorf("read stream %s: %w", stream.Name, err)
	}
	s.await = func(stamp *format.Stamp) error { return s.awaitLanes(ctx, stream, stamp) }
	bounded := s.config.Until != ""
	if bounded && (start > s.until || consumer.CachedInfo().NumPending == 0) {
		return nil
	}
	heartbeat := min(conn.Patience, 30*time.Second) // the most that the client takes
	// A limit below the size of one message would stall without an error.
	messages, err := consumer.Messages(jetstream.PullMaxBytes(2*int(conn.Conn().MaxPayload())),
		jetstream.PullExpiry(max(40*time.Second, 2*heartbeat)), jetstream.PullHeartbeat(heartbeat), jetstream.WithMessagesErrOnMissingHeartbeat(true))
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
		if err := s.handle(stream, message, meta); err != nil {
			return err
		}
		if conn.Moved = true; bounded && (meta.Sequence.Stream >= s.until || meta.NumPending == 0) {
			return nil
		}
		if !s.heardSink && s.out.HasReported() {
			return errSinkAhead
		}
	}
}

// deleteConsumer is a courtesy: the broker drops an unused one by itself, but counts it against its cap until then.
func (s *subscriber) deleteConsumer(ctx context.Context, conn *broker.Conn, stream *broker.Stream) {
	if s.consumer != "" && conn.IsConnected() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = stream.DeleteConsumer(ctx, s.consumer)
		s.consumer = ""
	}
}

// handle writes a message's transactions. One that is refused holds up no other origin; its own will show a gap.
func (s *subscriber) handle(stream *broker.Stream, message jetstream.Msg, meta *jetstream.MsgMetadata) error {
	envelope, err := stream.ReadEnvelope(message.Subject(), meta.Sequence.Stream, message.Headers())
	name := fmt.Sprintf("stream %s, message %d", s.config.Stream, meta.Sequence.Stream)
	switch {
	case errors.Is(err, broker.ErrNewerFormat):
		return fmt.Errorf("%s: %w", name, err)
	case err != nil:
		envelope, err = broker.Envelope{}, refusal{fmt.Errorf("%s: %w", name, err)}
	case stream.HasEvents():
		err = s.join(message, envelope, name)
	default:
		whole, _ := format.SplitOrigin(envelope.Held.Origin)
		s.origins[whole] = true
		// natspub has checked the rows. They are checked again where a bad one could stop the sink for other origins.
		s.decoder.SkimRows = s.id == "" && len(s.origins) == 1
		err = s.assemble(message.Subject(), envelope, message.Data(), name)
	}
	if _, refused := errors.AsType[refusal](err); refused {
		s.refuse(message.Subject(), &envelope, err)
	} else if err != nil {
		s.last = broker.Stored{} // the transaction's earlier parts are gone, so positions must decide
		return err
	}
	s.last = broker.Stored{Sequence: meta.Sequence.Stream, Time: meta.Timestamp}
	return s.out.Flush()
}
