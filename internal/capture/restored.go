package capture

import (
	"cmp"
	"context"
	"fmt"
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
	noteLost := func(from format.LSN) error {
		return s.amend(ctx, func(n *publication.Notes) { n.Lost, n.LostFrom = held.Position, from })
	}
	if fork := s.history.CheckContains(held); fork != nil {
		if held.Timeline == s.history.Timeline {
			_ = noteLost(s.history.End) // the fork is what matters
		}
		return fork
	}
	lost := s.notes.LostFrom
	if held.Position == 0 || held.Position != s.notes.Lost {
		var err error
		if lost, err = s.newCommitWithin(ctx, held.Position); err == nil && lost != 0 {
			err = noteLost(lost) // a role that may not has never noted a start either, and so may have fed the sink
		}
		if postgres.Transient(err) || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		} else if err != nil {
			lost = 0
			slog.Warn("the server has restarted, and pgcapture cannot check that it was not put back from a copy", "cause", err)
		}
	}
	if lost != 0 {
		return fault.Fix(&format.ForkError{Held: held, Timeline: s.history.Timeline, Shared: lost},
			"the server seems to have been put back from a copy, and the sink may have rows that it lost; see docs/runbook.md, Fork")
	}
	s.checkedStart.Store(s.started)
	s.noteStart(ctx)
	return nil
}

// noteStart waits for a sink, so that a look does not use up the check. A discarded run is a person's word that all is well.
func (s *session) noteStart(ctx context.Context) {
	vouched := s.out.IsDiscarded()
	if s.checkedStart.Load() != s.started || !s.out.Acknowledged() && !vouched || s.notedStart.Load() == s.started {
		return
	}
	err := s.amend(ctx, func(n *publication.Notes) {
		if n.Started = s.started; vouched {
			n.Lost, n.LostFrom = 0, 0
		}
	})
	if !postgres.Transient(err) { // a role that does not own the publication may still read it
		s.notedStart.Store(s.started)
	}
}

// restarted reports whether the server has started again since a sink was last fed from it.
func (s *session) restarted() bool {
	return s.notes.Started != 0 && s.notes.Started != s.started && s.checkedStart.Load() != s.started
}

// newCommitWithin returns the first commit before held that is younger than a restart, which no sink can hold; or 0.
func (s *session) newCommitWithin(ctx context.Context, held format.LSN) (format.LSN, error) {
	if !s.restarted() || held <= s.confirmed || held == s.notes.Dumped {
		return 0, nil
	}
	// What recovery replayed is old, whatever the clock says.
	var replayed format.LSN
	if err := s.catalog.use(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT coalesce(pg_last_wal_replay_lsn() - '0/0', 0)::int8").Scan(&replayed)
	}); err != nil || replayed >= held {
		return 0, err
	}
	slog.Info("the server has restarted; checking that it still has what the sink holds", "mib", uint64(held-s.confirmed)>>20)
	stepper, err := s.newStepper(ctx)
	if err != nil {
		return 0, err
	}
	defer stepper.conn.hangUp()
	for upTo := s.confirmed; upTo < held; {
		upTo = min(held, upTo+format.LSN(s.config.CatchUpMiB)<<20)
		// A Begin message is a letter, the commit's LSN and its time.
		first, err := stepper.conn.value(ctx, fmt.Sprintf(`SELECT min(at) FROM (
			SELECT '0/0'::pg_lsn + ('x' || encode(substr(data, 2, 8), 'hex'))::bit(64)::int8 AS at
			FROM pg_logical_slot_get_binary_changes(%s, '%s', NULL, 'proto_version', '1', 'publication_names', %s)
			WHERE get_byte(data, 0) = ascii('B') AND substr(data, 10, 8) >= int8send(%d)) b WHERE at >= '%s' AND at < '%s'`,
			postgres.Literal(stepper.name), upTo, postgres.Literal(publication.Option(s.publications)), s.started, replayed, held))
		if err != nil {
			return 0, err
		} else if first != nil {
			return format.ParseLSN(string(first))
		}
	}
	return 0, nil
}
