package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpipe/walpipe/format"
)

const selectPositions = `SELECT origin, (position - '0/0')::int8, timeline, filter, batch, layout FROM walpipe.position`

// Positions returns how far the database has applied each origin.
func Positions(ctx context.Context, conn *pgx.Conn) (format.Ledger, error) {
	ledger := format.Ledger{}
	rows, _ := conn.Query(ctx, selectPositions)
	return ledger, scanPositions(rows, ledger)
}

// LockPositions queues the statements that shut out other appliers of these
// origins until the transaction ends, and then read their positions, and the related ones, into ledger.
func LockPositions(batch *pgx.Batch, origins, related []string, ledger format.Ledger) {
	batch.Queue("SELECT pg_advisory_xact_lock($1, key) FROM (SELECT hashtext(unnest($2::text[])) ORDER BY 1) k (key)", originLocks, origins)
	batch.Queue(selectPositions+" WHERE origin = ANY ($1)", append(related, origins...)).Query(func(rows pgx.Rows) error { return scanPositions(rows, ledger) })
}

func scanPositions(rows pgx.Rows, ledger format.Ledger) error {
	var s format.Stamp
	_, err := pgx.ForEachRow(rows, []any{&s.Origin, &s.Position, (*string)(&s.Timeline), &s.Filter, &s.Batch, (*string)(&s.Layout)}, func() error {
		ledger[s.Origin] = s
		return nil
	})
	return err
}

// SavePosition queues the statement that records a stamp, and when it committed at its origin if that is known.
func SavePosition(batch *pgx.Batch, s format.Stamp, committed time.Time) {
	batch.Queue(`INSERT INTO walpipe.position VALUES ($1, $2::text::pg_lsn, $3, $4, clock_timestamp(), $5, $6, $7) ON CONFLICT (origin) DO UPDATE
		SET position = excluded.position, timeline = excluded.timeline, filter = excluded.filter, applied_at = excluded.applied_at, batch = excluded.batch, layout = excluded.layout,
		committed_at = coalesce(excluded.committed_at, position.committed_at)`,
		s.Origin, s.Position.String(), string(s.Timeline), s.Filter, s.Batch, pgtype.Timestamptz{Time: committed, Valid: !committed.IsZero()}, string(s.Layout))
}

// StartPosition queues the statement that records where an origin begins, unless it has a position.
func StartPosition(batch *pgx.Batch, s format.Stamp) {
	batch.Queue("INSERT INTO walpipe.position VALUES ($1, $2::text::pg_lsn, $3, $4, clock_timestamp()) ON CONFLICT DO NOTHING",
		s.Origin, s.Position.String(), string(s.Timeline), s.Filter)
}

// Flush returns once every commit so far is on disk, by making one more.
func Flush(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, "UPDATE walpipe.version SET version = version")
	return err
}
