package publish

import (
	"context"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pipe"
)

// Tick implements pipe.Sink. It brings the quiet lanes up to the others, so that the source can advance.
func (s *splitter) Tick(ctx context.Context) (pipe.Report, error) {
	if !s.opened {
		return pipe.Report{}, nil
	}
	err := s.level(ctx, s.lanes, s.through)
	if err == nil {
		err = flushAll(ctx, s.lanes)
	}
	if err == nil {
		err = s.finishChange(ctx)
	}
	for i := 0; i < len(s.lanes) && err == nil; i++ {
		err = s.lanes[i].confirm(ctx)
	}
	return s.report(), err
}

// Holds implements pipe.Sink.
func (s *splitter) Holds(ctx context.Context, origin string) (pipe.Report, error) {
	if origin == "" { // natssub's lines are judged as they come
		return pipe.Report{}, nil
	}
	if err := s.load(ctx, origin, ""); err != nil {
		return pipe.Report{}, err
	}
	report := s.report()
	report.Forgetful = s.through.Position != 0 || s.lanes[0].stream.CachedInfo().State.FirstSeq > 1
	return report, nil
}

// report speaks for the lane that is furthest behind.
func (s *splitter) report() (report pipe.Report) {
	held, safe := s.through, s.through
	for _, l := range s.lanes {
		if l.subject == nil {
			return report
		}
		for _, stamp := range l.publisher.report().Safe {
			l.safe = stamp.Position
		}
		if sent := l.subject.last.Held; sent.Position < held.Position {
			held.Position, held.Timeline = sent.Position, sent.Timeline
		}
		safe.Position = min(safe.Position, l.safe)
	}
	if held.Position != 0 {
		report.Held = []format.Stamp{held}
	}
	if safe.Position != 0 {
		report.Safe = []format.Stamp{safe}
	}
	return report
}
