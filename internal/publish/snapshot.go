package publish

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
)

// No source can send the same snapshot twice. So every lane gets all its rows before any gets the
// C line: after a kill, either no reader has seen the snapshot, or only C lines are missing.

func (l *lane) sendAllButCommit(ctx context.Context) error {
	if !l.writing {
		return nil
	}
	if err := l.packPart(ctx); err != nil {
		return err
	}
	l.ready = l.piece.Stamp.Position
	defer func() { l.ready = 0 }()
	return l.flush(ctx, true)
}

// completeSnapshot sends the C lines that an earlier run has sent to some lanes only.
func (s *splitter) completeSnapshot(ctx context.Context) error {
	unknown := s.lanesWhere((*lane).isUnknown)
	if len(unknown) == len(s.lanes) {
		return nil
	}
	var snapshot format.Stamp // stays empty if the others have gone on since
	if have := s.lanesWhere(func(l *lane) bool { return l.whole.Snapshot }); len(have) > 0 {
		snapshot = have[0].whole
	}
	for _, l := range unknown {
		switch last := l.subject.last; {
		case !snapshot.Snapshot && last.Sequence == 0: // it has no part of one
			continue
		case !snapshot.Snapshot || last.Ready != snapshot.Position:
			return fault.Fixf("delete the lanes' streams, empty any database that has read them, and take the snapshot again",
				"the snapshot of %s has reached some of its lanes, and the broker has lost that of lane %s", s.lanes[0].subject.origin, l.name)
		}
		slog.Info("completing a snapshot that the last natspub left unfinished", "lane", l.name, "position", snapshot.Position.String())
		if err := l.commitReady(ctx, snapshot); err != nil {
			return err
		}
	}
	return nil
}

// commitReady ends the run under its writer's name, since readers drop one that another continues.
func (l *lane) commitReady(ctx context.Context, snapshot format.Stamp) error {
	last, own := l.subject.last, l.writer
	defer func() { l.writer = own }()
	l.writer, l.subject.first, snapshot.Origin = last.Writer, cmp.Or(last.First, last.Sequence), l.subject.origin
	err := l.send(ctx, l.subject, format.AppendCommit(nil, &format.Header{}, snapshot.Position), snapshot, false)
	l.whole = l.subject.last.Held
	l.subject.record(l.ledger)
	return err
}
