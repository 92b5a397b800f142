package subscribe

import (
	"context"
	"errors"

	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/health"
)

// readShare waits until the member has something to read, and goes on from where the others have left it.
func (s *subscriber) readShare(ctx context.Context, conn *broker.Conn, stream *broker.Stream) error {
	if err := conn.Require(10, "--group"); err != nil {
		return err
	}
	if err := s.checkSink(ctx); err != nil {
		return err
	}
	for s.share.ended == nil || s.share.ended.Err() != nil || len(s.share.subjects) == 0 {
		select {
		case s.share = <-s.group.shares:
			health.Working()
		case <-ctx.Done():
			return ctx.Err()
		}
		s.last = broker.Stored{}
	}
	s.adoptSinkPositions()
	if err := s.askSink(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.share.ended, cancel)()
	err := s.read(ctx, conn, stream)
	if errors.Is(err, context.Canceled) && s.share.ended.Err() != nil && s.stopping.Err() == nil {
		return errShareChanged
	}
	return err
}

func (s *subscriber) checkSink(ctx context.Context) error {
	const hint, need = "pipe each member into pgapply", "a group needs sinks that share their positions"
	switch ordered, err := s.out.SinkIsOrdered(ctx); {
	case err != nil || ordered:
		return err
	case s.out.HasReported():
		return fault.Fixf(hint, need+", and this output leads to none")
	default: // it may only be slow to start
		return fault.RestartAfter(errors.New(need+", and none has answered"), hint)
	}
}
