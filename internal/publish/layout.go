package publish

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
)

const finishFormer = "run `pgcapture --until now | natspub` once with the former lanes, and then this again"

// load reads where each lane stands, the first time, and takes up a change of the layout.
func (s *splitter) load(ctx context.Context, origin, batch string) (err error) {
	_, name := format.SplitOrigin(origin)
	switch {
	case origin == "" || batch != "" || name != format.DefaultLane:
		return fault.Fixf("leave out --lanes", "only pgcapture's transactions can be split into lanes")
	case origin == s.origin:
		return nil
	case s.origin != "":
		return fault.Fixf("run a natspub for each", "lanes are for one origin, and the input has %s and %s", s.origin, origin)
	}
	first := s.lanes[0]
	for _, l := range s.lanes {
		if l.subject, err = l.subjectOf(ctx, format.LaneOrigin(origin, l.name)); err != nil {
			return err
		}
		l.whole, l.change = l.subject.last.Held, &first.split
	}
	if first.split = first.subject.last.Split; first.split.Layout != s.plan.Layout && !first.isUnknown() {
		if err := s.beginChange(ctx); err != nil {
			return err
		}
	}
	first.split.Layout = s.plan.Layout
	if err := s.openNewLanes(ctx); err != nil {
		return err
	}
	for _, l := range s.lanes {
		if held := l.subject.last.Held; held.Position != 0 && (s.through.Position == 0 || held.Position < s.through.Position) {
			s.through = format.Stamp{Origin: origin, Prev: held.Position, Position: held.Position, Timeline: held.Timeline, Filter: held.Filter}
		}
	}
	s.origin = origin
	return nil
}

// beginChange records a new layout. The former lanes must be level, or a transaction would be split partly one way and partly the other.
func (s *splitter) beginChange(ctx context.Context) error {
	first := s.lanes[0]
	former, since := first.split.Layout, first.position()
	if first.split.Since != 0 {
		return fault.Fixf(finishFormer, "the lanes have changed again before their last change was through")
	}
	for _, name := range former.Lanes() {
		var last broker.Stored
		if err := first.retry(ctx, func(ctx context.Context) error {
			stream, err := first.conn.OpenStream(ctx, cmp.Or(format.LaneStream(name), s.Stream))
			if errors.Is(err, jetstream.ErrStreamNotFound) {
				return nil
			} else if err == nil {
				last, err = stream.Last(ctx, stream.SubjectOf(format.LaneOrigin(first.subject.origin, name)))
			}
			return err
		}); err != nil {
			return err
		}
		if last.Sequence != 0 && last.Held.Position != since {
			return fault.Fixf(finishFormer, "the lanes have changed, but the last natspub did not end in good order: lane %s is at %s, and the default lane at %s",
				name, last.Held.Position, since)
		}
	}
	slog.Info("the lanes change", "position", since.String(), "from", former.Lanes(), "to", s.plan.Layout.Lanes())
	first.split = broker.Split{Layout: s.plan.Layout, Since: since, Former: former}
	return first.send(ctx, first.subject, nil, first.whole, false)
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

// checkNotSplit keeps a natspub without --lanes from going on where one with them has stopped.
func (s *subject) checkNotSplit() error {
	if split := s.last.Split; len(split.Layout.Lanes()) > 1 || split.Since != 0 {
		return fault.Fixf(`give --lanes; to go back to one lane, run once with a file that says "lanes: []"`, "the stream has %s split into lanes", s.origin)
	}
	return nil
}
