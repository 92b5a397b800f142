package publish

import (
	"context"
	"slices"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
)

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
	if err := s.takeUpLayout(ctx); err != nil {
		return err
	}
	if err := s.completeSnapshot(ctx); err != nil {
		return err
	}
	for _, l := range s.lanes {
		if held := l.subject.last.Held; held.Position != 0 && (s.through.Position == 0 || held.Position < s.through.Position) {
			s.through = format.Stamp{Origin: origin, Prev: held.Position, Position: held.Position, Timeline: held.Timeline, Filter: held.Filter}
		}
	}
	s.origin, s.opened = origin, !slices.ContainsFunc(s.lanes, (*lane).isUnknown)
	return nil
}

// checkNotSplit keeps a natspub without --lanes from going on where one with them has stopped.
func (s *subject) checkNotSplit() error {
	if split := s.last.Split; len(split.Layout.Lanes()) > 1 || split.Since != 0 && s.last.Held.Position == split.Since {
		return fault.Fixf(`give --lanes; to go back to one lane, run with a file that says "lanes: []" until a transaction has passed`, "the stream has %s split into lanes", s.origin)
	}
	return nil
}
