package relay

import (
	"context"
	"log/slog"

	"github.com/walpipe/walpipe/internal/store"
)

// checkPlainHistory starts a new origin if the outbox has gone back in time. It may be a copy, whose twin is still sending.
func (r *relay) checkPlainHistory(ctx context.Context) error {
	var claimed int64
	if err := r.conn.QueryRow(ctx, "SELECT position FROM walpipe.claim").Scan(&claimed); err != nil || claimed >= r.sent.position {
		return err
	}
	slog.Warn("this database is older than what was sent from it, so its outbox goes on as a new origin, and some events may come twice")
	if err := r.newIncarnation(ctx); err != nil {
		return err
	}
	return r.rewind()
}

// newIncarnation numbers the outbox from the start under a new name, unless a second relay has just done so.
func (r *relay) newIncarnation(ctx context.Context) error {
	if _, err := r.conn.Exec(ctx, `WITH renamed AS (UPDATE walpipe.node SET incarnation = $2 WHERE incarnation = $1 RETURNING 1),
		unclaimed AS (UPDATE walpipe.outbox_transaction SET position = NULL WHERE EXISTS (TABLE renamed))
		UPDATE walpipe.claim SET position = 0 WHERE EXISTS (TABLE renamed)`, r.node.Incarnation, store.NewIncarnation()); err != nil {
		return err
	}
	node, err := store.ReadNode(ctx, r.conn)
	if err == nil {
		r.node = node
	}
	return err
}
