package store

import (
	"context"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
)

// Receipt tells a worker that main has applied or parked its transactions up to a position. It
// comes first in main's transaction, and main's version of the rows that they wrote follows it.
type Receipt struct {
	Origin   string
	Position int64
	Batch    string
	// Parked is why the transaction at Position was parked, if it was.
	Parked string `json:",omitzero"`
	format.ReceiptReach
}

// Kind implements Command.
func (Receipt) Kind() string { return format.ReceiptKind }

// Take deletes from the outbox what the receipt answers. One for a batch that this database never claimed deletes nothing.
func (r Receipt) Take(ctx context.Context, conn *pgx.Conn) error {
	var ours bool
	err := conn.QueryRow(ctx, `WITH answered AS (SELECT id FROM walpipe.outbox_transaction WHERE position = $1 AND batch = $2),
		refusal AS (INSERT INTO walpipe.refused (transaction, cause) SELECT id, $3 FROM answered WHERE $3 <> '')
		UPDATE walpipe.receipt SET position = CASE WHEN ours THEN $1 ELSE position END, forked = forked OR NOT ours
		FROM (SELECT EXISTS (TABLE answered)) a (ours) RETURNING ours`, r.Position, r.Batch, r.Parked).Scan(&ours)
	switch {
	case err != nil:
		return err
	case !ours:
		slog.Error("main has a transaction of this worker that this database never sent: it is a copy, has one, or was put back from a backup",
			"hint", "main parks the writes of the one that came second; rebuild it with `schemactl restore` (docs/runbook.md, A worker has forked)")
		return nil
	case r.Parked != "":
		slog.Warn("main has parked a transaction of this worker", "cause", r.Parked)
	}
	return Release(ctx, conn, r.Position)
}

// Release deletes the outbox up to a position.
func Release(ctx context.Context, conn *pgx.Conn, position int64) error {
	_, err := conn.Exec(ctx, `WITH released AS (DELETE FROM walpipe.outbox_transaction WHERE position <= $1 RETURNING id)
		DELETE FROM walpipe.outbox WHERE transaction = ANY (array(TABLE released))`, position)
	return err
}
