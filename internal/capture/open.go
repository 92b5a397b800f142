package capture

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

// open writes the opening line, and settles what depends on who is reading.
func (s *session) open(ctx context.Context, slotIsNew bool) error {
	if s.config.Snapshot && s.config.Slot != "" || s.restarted() {
		s.out.ReadBack(0)
	}
	if err := s.out.Open(s.lines.stamp.Origin, s.config.Slot != ""); err != nil {
		return err
	}
	s.opened = true
	wait := pipe.Brief
	if s.config.Snapshot && !slotIsNew || len(s.narrowed) > 0 || s.notes.Owes(s.confirmed) || s.restarted() {
		wait = time.Second
	}
	if err := s.out.AwaitSink(ctx, wait); err != nil {
		return err
	}
	return fault.Retry(ctx, postgres.Transient, func() error {
		if err := s.resume(ctx); err != nil {
			return err
		}
		return s.catalog.use(ctx, func(conn *pgx.Conn) error {
			if err := s.narrow(ctx, conn); err != nil {
				return err
			}
			return s.decideSnapshot(ctx, conn, slotIsNew)
		})
	})
}

// narrow takes tables out of the publication, unless this run only looks: the slot's sink would lose their changes.
func (s *session) narrow(ctx context.Context, conn *pgx.Conn) error {
	switch {
	case len(s.narrowed) == 0:
		return nil
	case s.out.Acknowledged() || s.out.IsDiscarded():
		return s.managed.Update(ctx, conn, s.choice)
	case s.widened:
		return fault.Fixf("make the change in the slot's own pipeline, or with > /dev/null; to look at other tables, leave out --slot",
			"this run only looks, and so may not take %s out of slot %s", publication.List(s.narrowed), s.slot)
	}
	for _, t := range s.narrowed {
		s.catalog.hidden.Exclude = append(s.catalog.hidden.Exclude, t.Pattern())
	}
	return nil
}

func (s *session) decideSnapshot(ctx context.Context, conn *pgx.Conn, slotIsNew bool) error {
	held, holds := s.held()
	if s.needSnapshot = s.config.Snapshot && !holds; !s.keepsNotes() || !s.config.Snapshot && !slotIsNew {
		return nil
	}
	state := s.notes.Snapshot
	next := state
	switch {
	case slotIsNew && !s.needSnapshot:
		next = publication.SnapshotNone
	case slotIsNew:
		next = publication.SnapshotSent
	case holds && state == publication.SnapshotNone:
		return fault.Fixf("leave out --snapshot if it has the rows; otherwise empty its tables and delete its row of walpipe.position, or use a new stream",
			"the sink has followed slot %s up to %s without a snapshot, and cannot take one now", s.slot, held.Position)
	case holds:
		slog.Info("no snapshot is taken: the sink has had it")
		next = publication.SnapshotHeld
	case state == publication.SnapshotHeld && !s.out.SinkIsNew():
		slog.Warn("no snapshot is taken: a sink has had this slot's, and a second would pass over unread changes", "hint", "leave out --slot to see the rows")
		s.needSnapshot = false
	case state == publication.SnapshotNone:
		next = publication.SnapshotSent
	}
	return s.notebook.Amend(ctx, conn, func(n *publication.Notes) { n.Snapshot = next })
}

// noteSnapshotHeld records that the sink has called the snapshot safe. Failing only delays that.
func (s *session) noteSnapshotHeld(ctx context.Context) {
	at := format.LSN(s.snapshotAt.Load())
	if at != 0 && s.safe() >= at && s.amend(ctx, func(n *publication.Notes) { n.Snapshot = publication.SnapshotHeld }) == nil {
		s.snapshotAt.Store(0)
	}
}
