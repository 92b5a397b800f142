package capture

import (
	"context"
	"errors"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

// checkHistory fails if held, which may be the zero Stamp, is not of this server's history. A server that was put back
// from a copy of its files keeps its timeline, and its WAL soon grows past held again, so the notes must show that.
func (s *session) checkHistory(ctx context.Context, held format.Stamp) error {
	if fork := s.history.CheckContains(held); fork != nil {
		if held.Timeline == s.history.Timeline {
			_ = s.amend(ctx, func(n *publication.Notes) { n.Lost, n.LostFrom = held.Position, s.history.End }) // the fork is what matters
		}
		return fork
	}
	if held.Position != 0 && held.Position == s.notes.Lost {
		return &format.ForkError{Held: held, Timeline: s.history.Timeline, Shared: s.notes.LostFrom}
	}
	if !s.keepsNotes() || s.notes.Started == s.started {
		return nil
	}
	return s.catalog.use(ctx, func(conn *pgx.Conn) error {
		err := postgres.Atomically(ctx, conn, func() error {
			if err := s.notebook.Amend(ctx, conn, func(n *publication.Notes) { n.Started = s.started }); err != nil {
				return errors.Join(errNotNoted, err)
			}
			return s.checkNoNewCommitWithin(ctx, conn, held)
		})
		if errors.Is(err, errNotNoted) && !postgres.Transient(err) {
			slog.Debug("not looking for a restore", "cause", err) // a role that does not own the publication may still read it
			return nil
		}
		return err
	})
}

var errNotNoted = errors.New("note the server's start")

// restarted reports whether the server has started again since pgcapture last read from it.
func (s *session) restarted() bool { return s.notes.Started != 0 && s.notes.Started != s.started }

// checkNoNewCommitWithin is for a run of the server of which nothing has been written yet: no sink can hold its commits.
func (s *session) checkNoNewCommitWithin(ctx context.Context, conn *pgx.Conn, held format.Stamp) error {
	if !s.restarted() || held.Position <= s.confirmed {
		return nil
	}
	// What recovery replayed is old, whatever the clock says.
	var replayed, first format.LSN
	if err := conn.QueryRow(ctx, "SELECT coalesce(pg_last_wal_replay_lsn() - '0/0', 0)::int8").Scan(&replayed); err != nil || replayed >= held.Position {
		return err
	}
	// A Begin message is a letter, the commit's LSN and its time.
	err := conn.QueryRow(ctx, `SELECT coalesce(min(at), 0) FROM (
		SELECT ('x' || encode(substr(data, 2, 8), 'hex'))::bit(64)::int8 AS at
		FROM pg_logical_slot_peek_binary_changes($1, $2::text::pg_lsn, NULL, 'proto_version', '1', 'publication_names', $3)
		WHERE get_byte(data, 0) = ascii('B') AND substr(data, 10, 8) >= int8send($4)) b WHERE at >= $5`,
		s.slot, held.Position.String(), publication.Option(s.publications), s.started, int64(replayed)).Scan(&first)
	if err != nil || first == 0 || first >= held.Position {
		return publication.Explain(err)
	}
	return fault.Fix(&format.ForkError{Held: held, Timeline: s.history.Timeline, Shared: first},
		"the server has committed there since it last started, so it was put back from a copy, or its clock was; see docs/runbook.md, Fork")
}
