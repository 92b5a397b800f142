package capture

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

// resume starts the chain where the sink left off, or else where the slot did.
func (s *session) resume(ctx context.Context) error {
	s.lines.startAt(s.confirmed)
	held, ok := s.held()
	onlyToCheck := !s.out.HasSink() && !s.config.Snapshot // the file may be one of several that take turns
	if err := s.checkHistory(ctx, held); err != nil || !ok || onlyToCheck {
		return err
	}
	if held.Position < s.confirmed {
		// The empty transaction lets the sink see the gap for itself.
		s.lines.heartbeat(s.confirmed)
		return errors.Join(&format.GapError{Held: held, Next: s.lines.stamp}, s.out.Flush())
	}
	s.lines.startAt(held.Position)
	return nil
}

// createSlot returns the slot's first position. With a snapshot, it leaves open the transaction that has it.
func (s *session) createSlot(ctx context.Context, name string, temporary, snapshot bool) (format.LSN, error) {
	options := pglogrepl.CreateReplicationSlotOptions{Temporary: temporary, SnapshotAction: "NOEXPORT_SNAPSHOT"}
	if snapshot {
		options.SnapshotAction = "USE_SNAPSHOT"
		if err := s.conn.exec(ctx, "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ"); err != nil {
			return 0, err
		}
	}
	slow := time.AfterFunc(3*time.Second, func() {
		slog.Info("creating a slot waits for the transactions that are open now; on a standby, run pg_log_standby_snapshot() on the primary")
	})
	defer slow.Stop()
	created, err := pglogrepl.CreateReplicationSlot(ctx, s.conn.PgConn, postgres.Ident(name), "pgoutput", options)
	if err != nil {
		return 0, publication.Explain(fmt.Errorf("create slot %s: %w", name, err))
	}
	return format.ParseLSN(created.ConsistentPoint)
}

// safe is how far the slot may advance.
func (s *session) safe() format.LSN {
	if s.config.Slot == "" {
		return format.LSN(s.lines.written.Load()) // nobody can come back for it
	}
	// A sink that came late may hold another history than this server's; then its word counts for nothing.
	if held, ok := s.held(); ok && s.history.CheckContains(held) != nil {
		return 0
	}
	return min(s.out.Safe(s.origin), format.LSN(s.lines.written.Load()))
}

// advanceSlot confirms what is safe while no replication stream is open. Failing only delays it.
func (s *session) advanceSlot(ctx context.Context) {
	safe := s.safe()
	if safe <= s.confirmed {
		return
	}
	if err := s.catalog.use(ctx, func(conn *pgx.Conn) error { return advance(ctx, conn, s.slot, safe) }); err != nil {
		slog.Warn("could not advance the slot; it will catch up later", "slot", s.slot, "cause", err)
	} else {
		s.confirmed = safe
	}
}

func advance(ctx context.Context, conn *pgx.Conn, slot string, to format.LSN) error {
	_, err := conn.Exec(ctx, "SELECT pg_replication_slot_advance($1, $2::text::pg_lsn)", slot, to.String())
	return err
}
