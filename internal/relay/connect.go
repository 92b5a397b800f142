package relay

import (
	"context"
	"time"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// A position that has been sent must outlive a crash, or it would be given out twice.
const session = postgres.Writing + "SET enable_bitmapscan = off"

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
	node, err := store.ReadNode(ctx, r.conn)
	if err != nil {
		return err
	} else if node.Role == store.Main {
		return fault.Fixf("pgcapture carries main's writes and events", "this database is a main, which has no outbox")
	}
	before := r.node.Origin()
	r.leap = node.Role == store.Plain
	if r.node = node; node.Incarnation == "" {
		if err := r.newIncarnation(ctx); err != nil {
			return err
		}
	}
	switch {
	case !r.opened:
		return r.open(ctx)
	case r.node.Role == store.Plain && r.node.Origin() == before:
		return r.checkPlainHistory(ctx)
	}
	return r.rewind()
}

func (r *relay) open(ctx context.Context) error {
	if err := r.out.Open(r.node.Origin(), true); err != nil {
		return err
	}
	if r.opened = true; r.node.Role == store.Worker { // which always starts from its last receipt
		return nil
	}
	if err := r.out.AwaitSink(ctx, 300*time.Millisecond); err != nil {
		return err
	}
	held, _ := r.out.Held()
	r.sent = cursor{position: int64(held[r.node.Origin()].Position), change: afterAll}
	return r.checkPlainHistory(ctx)
}
