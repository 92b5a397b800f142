package publish

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
)

// beginChange records a new layout. The former lanes must be level, or a transaction would be split partly one
// way and partly the other; and they must be safe, since nothing could fill them again.
func (s *splitter) beginChange(ctx context.Context) error {
	first := s.lanes[0]
	recorded, since := first.split, first.position()
	if recorded.Since != 0 && recorded.Since != since {
		return fault.Fixf(finishFormer, "the lanes have changed again before their last change was through")
	}
	for {
		unripe, err := s.checkLevel(ctx, recorded, since)
		if err != nil {
			return err
		} else if unripe <= 0 {
			break
		}
		slog.Info("the lanes change once the broker has held the former ones' last messages for --hold", "in", unripe.Round(time.Second))
		select {
		case <-time.After(unripe):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	former := recorded.Layout
	if recorded.Since != 0 { // a change under which nothing was sent is taken back
		former = recorded.Former
	}
	slog.Info("the lanes change", "position", since.String(), "from", former.Lanes(), "to", s.plan.Layout.Lanes())
	first.split = broker.Split{Layout: s.plan.Layout}
	if former != s.plan.Layout && len(former.Lanes())+len(s.lanes) > 2 {
		first.split.Since, first.split.Former = since, former
	}
	return first.send(ctx, first.subject, nil, first.whole, false)
}

// checkLevel fails unless the recorded lanes end at a position, and returns how much longer the broker must hold them.
func (s *splitter) checkLevel(ctx context.Context, recorded broker.Split, position format.LSN) (unripe time.Duration, err error) {
	first := s.lanes[0]
	for _, name := range recorded.Layout.Lanes() {
		var last broker.Stored
		if err := first.retry(ctx, func(ctx context.Context) error {
			stream, err := first.conn.OpenStream(ctx, cmp.Or(format.LaneStream(name), s.Stream))
			if errors.Is(err, jetstream.ErrStreamNotFound) {
				return nil
			} else if err != nil {
				return err
			}
			if last, err = stream.Last(ctx, stream.SubjectOf(format.LaneOrigin(first.subject.origin, name))); last.Sequence != 0 && recorded.Since == 0 {
				unripe = max(unripe, s.Hold-cmp.Or(stream.CachedInfo().TimeStamp, time.Now()).Sub(last.Time))
			}
			return err
		}); err != nil {
			return 0, err
		}
		if at := last.Held.Position; at > position || at < position && last.Sequence != 0 && recorded.Since == 0 {
			return 0, fault.Fixf(finishFormer, "the lanes have changed, but the last natspub did not end in good order: lane %s is at %s, and the default lane at %s", name, at, position)
		}
	}
	return unripe, nil
}

// openNewLanes says in each new lane that it has had no row before the change, so that any reader can start there.
func (s *splitter) openNewLanes(ctx context.Context) error {
	first := s.lanes[0]
	former := first.split.Former.Lanes()
	fresh := slices.DeleteFunc(slices.Clone(s.lanes), func(l *lane) bool { return slices.Contains(former, l.name) })
	opening := first.whole
	opening.Prev, opening.Position = 1, first.split.Since
	return cmp.Or(s.level(ctx, fresh, opening), flushAll(ctx, fresh))
}

// finishChange records that every lane has passed the change. All must have been flushed.
func (s *splitter) finishChange(ctx context.Context) error {
	first := s.lanes[0]
	if first.split.Since == 0 || s.through.Position <= first.split.Since {
		return nil
	}
	first.split = broker.Split{Layout: s.plan.Layout}
	return first.send(ctx, first.subject, nil, first.whole, false)
}

const finishFormer = "run `pgcapture --until now | natspub` once with the former lanes, and then this again"
