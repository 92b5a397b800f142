package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
)

const runFormerLanes = "run `pgcapture --until now | natspub` once with the former lanes, and then this again"

// takeUpLayout returns once the file's lanes may be written.
func (s *splitter) takeUpLayout(ctx context.Context) (err error) {
	first := s.lanes[0]
	if first.split = first.subject.last.Split; first.split.Layout != s.plan.Layout && !first.isUnknown() {
		err = s.beginChange(ctx)
	}
	if first.split.Layout = s.plan.Layout; err == nil {
		err = s.awaitChange(ctx)
	}
	// A restart would change the lanes at an earlier position, and so split anew what readers may have in part.
	if errors.Is(err, errOtherEnd) {
		return fault.Fix(fmt.Errorf("change the lanes: %w", err), runFormerLanes)
	} else if err != nil {
		return err
	}
	return s.openNewLanes(ctx)
}

// beginChange records a new layout. The former lanes must be level, or a transaction would be split partly one way and partly the other.
func (s *splitter) beginChange(ctx context.Context) error {
	first := s.lanes[0]
	former, since := first.split.Layout, first.position()
	if first.split.Since == since { // a change under which nothing was sent is taken back
		if err := s.checkEnds(ctx, former, 0, since); err != nil {
			return err
		}
		former = first.split.Former
	} else if err := s.checkEnds(ctx, former, since, since); err != nil {
		return err
	}
	slog.Info("the lanes change", "position", since.String(), "from", former.Lanes(), "to", s.plan.Layout.Lanes())
	first.split = broker.Split{Layout: s.plan.Layout}
	if former != s.plan.Layout && len(former.Lanes())+len(s.lanes) > 2 {
		first.split.Since, first.split.Former = since, former
	}
	return first.send(ctx, first.subject, nil, first.whole, false)
}

// awaitChange waits until the record of a change is safe, and with it the former lanes, which nothing could fill again.
func (s *splitter) awaitChange(ctx context.Context) error {
	first := s.lanes[0]
	since := first.split.Since
	if since == 0 || since != first.position() {
		return nil
	}
	ripe := first.subject.ageing[len(first.subject.ageing)-1].ripe
	if wait := time.Until(ripe); wait > 0 {
		slog.Info("the new lanes start once the broker has held the record of the change for --hold", "in", wait.Round(time.Second))
	}
	for isRipe := false; !isRipe; {
		select {
		case <-time.After(min(time.Until(ripe), time.Second)):
		case <-ctx.Done():
			return ctx.Err()
		}
		isRipe = !time.Now().Before(ripe)
		if err := first.checkStillHeld(ctx, first.subject); err != nil {
			return err
		}
	}
	return s.checkEnds(ctx, first.split.Former, since, math.MaxUint64)
}

// checkEnds fails unless each lane of a layout ends between two positions, or has expired.
func (s *splitter) checkEnds(ctx context.Context, layout format.Layout, least, most format.LSN) error {
	first := s.lanes[0]
	for _, name := range layout.Lanes() {
		var last broker.Stored
		var expired bool
		if err := first.retry(ctx, func(ctx context.Context) error {
			stream, err := first.conn.OpenStream(ctx, cmp.Or(format.LaneStream(name), s.Stream))
			if errors.Is(err, jetstream.ErrStreamNotFound) {
				return nil
			} else if err == nil {
				last, err = stream.Last(ctx, stream.SubjectOf(format.LaneOrigin(first.subject.origin, name)))
				expired = last.Sequence == 0 && stream.CachedInfo().State.FirstSeq > 1
			}
			return err
		}); err != nil {
			return err
		}
		if at := last.Held.Position; !expired && (at < least || at > most) {
			return fault.Fixf(runFormerLanes,
				"the lanes have changed, but the last natspub did not end in good order, or the broker has lost messages: lane %s is at %s, and the default lane at %s", name, at, first.position())
		}
	}
	return nil
}

// openNewLanes says in each new lane that it has had no row before the change, so that any reader can start there.
func (s *splitter) openNewLanes(ctx context.Context) error {
	first := s.lanes[0]
	former := first.split.Former.Lanes()
	fresh := s.lanesWhere(func(l *lane) bool { return !slices.Contains(former, l.name) })
	opening := first.whole
	opening.Prev, opening.Position = 1, first.split.Since
	return cmp.Or(s.level(ctx, fresh, opening), flushAll(ctx, fresh))
}

// finishChange drops the record once every lane is safely past the change. All must have been flushed.
func (s *splitter) finishChange(ctx context.Context) error {
	first := s.lanes[0]
	if first.split.Since == 0 || slices.ContainsFunc(s.lanes, func(l *lane) bool { return l.safe <= first.split.Since }) {
		return nil
	}
	first.split = broker.Split{Layout: s.plan.Layout}
	return first.send(ctx, first.subject, nil, first.whole, false)
}
