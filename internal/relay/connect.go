package relay

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// A position that has been sent must outlive a crash, or it would be given out twice.
const session = `SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off';
SET default_transaction_read_only = off; SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off`

func (r *relay) connect(ctx context.Context) (err error) {
	r.disconnect()
	if r.conn, err = postgres.Connect(ctx, r.source); err != nil {
		return err
	}
	if err := r.conn.PgConn().Exec(ctx, session).Close(); err != nil {
		return err
	}
	if err := store.Install(ctx, r.conn); err != nil {
		return err
	}
	opened := r.node
	if r.node, err = store.ReadNode(ctx, r.conn); err != nil {
		return err
	}
	switch {
	case r.node.Role == store.Main:
		return fault.Fixf("pgcapture carries main's writes and events", "this database is a main, which has no outbox")
	case opened.Role == "":
		return r.open(ctx)
	case r.node.Origin() == opened.Origin() && r.node.Role == store.Plain:
		return r.checkPlainHistory(ctx, r.sent.position)
	}
	return r.rewind()
}

func (r *relay) open(ctx context.Context) error {
	if r.node.Incarnation == "" {
		if err := r.newIncarnation(ctx); err != nil {
			return err
		}
	}
	if err := r.out.Open(r.node.Origin(), true); err != nil {
		return err
	}
	if r.node.Role == store.Worker { // which always starts from its last receipt
		return nil
	}
	if err := r.out.AwaitSink(ctx, 300*time.Millisecond); err != nil {
		return err
	}
	held, _ := r.out.Held()
	r.sent = cursor{position: int64(held[r.node.Origin()].Position), change: afterAll}
	return r.checkPlainHistory(ctx, r.sent.position)
}

// checkPlainHistory starts a new origin if the outbox has gone back in time: its positions would be skipped as duplicates.
func (r *relay) checkPlainHistory(ctx context.Context, sent int64) error {
	var claimed int64
	if err := r.conn.QueryRow(ctx, "SELECT position FROM walpipe.claim").Scan(&claimed); err != nil || claimed >= sent {
		return err
	}
	slog.Warn("this database is older than what was sent from it, so its outbox goes on as a new origin, and some events may come twice")
	return cmp.Or(r.newIncarnation(ctx), r.rewind())
}

func (r *relay) newIncarnation(ctx context.Context) error {
	return postgres.Atomically(ctx, r.conn, func() (err error) {
		_, err = r.conn.Exec(ctx, `WITH renamed AS (UPDATE walpipe.node SET incarnation = $2 WHERE incarnation = $1 RETURNING 1),
			unclaimed AS (UPDATE walpipe.outbox_transaction SET position = NULL WHERE EXISTS (TABLE renamed))
			UPDATE walpipe.claim SET position = 0 WHERE EXISTS (TABLE renamed)`, r.node.Incarnation, store.NewIncarnation())
		if err == nil {
			r.node, err = store.ReadNode(ctx, r.conn)
		}
		return err
	})
}
