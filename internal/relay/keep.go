package relay

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// keeper sees to what has been sent: it is sent again, or deleted, and its space is used again.
type keeper struct {
	looked, reported time.Time
	// released is the last position that has left the outbox, and progressed when that last moved or nothing was waiting.
	released   int64
	progressed time.Time
	pause      time.Duration
	vacuumed   int64
	vacuumedAt time.Time
	vacuuming  sync.Mutex

	saidUnacknowledged bool
}

func (r *relay) keep(ctx context.Context) error {
	if time.Since(r.looked) < min(time.Second, r.config.Resend/2) {
		return nil
	}
	r.looked = time.Now()
	r.sayIfUnacknowledged()
	if err := r.release(ctx); err != nil {
		return err
	}
	if r.node.Role == store.Worker && time.Since(r.reported) >= r.config.Report {
		if err := store.TellStatus(ctx, r.conn); err != nil {
			return err
		}
		r.reported = time.Now()
	}
	var released int64
	if err := r.conn.QueryRow(ctx, "SELECT coalesce((SELECT min(position) - 1 FROM walpipe.outbox_transaction), position) FROM walpipe.claim").Scan(&released); err != nil {
		return err
	}
	if released != r.released || released >= r.sent.position || r.progressed.IsZero() {
		r.released, r.progressed, r.pause = released, time.Now(), r.config.Resend
	}
	if r.node.Role == store.Worker && time.Since(r.progressed) > r.pause {
		slog.Warn("main has not answered; sending again", "transactions", r.sent.position-released, "waited", r.pause)
		upTo := r.sent.position
		if err := r.rewind(); err != nil {
			return err
		}
		err := r.send(ctx, upTo)
		r.progressed, r.pause = time.Now(), min(2*r.pause, 40*r.config.Resend)
		return err
	}
	r.vacuum(ctx)
	return nil
}

// release deletes what a plain database's sink has called safe. A worker's rows go only with main's receipt.
func (r *relay) release(ctx context.Context) error {
	if safe := int64(r.out.Safe(r.node.Origin())); r.node.Role == store.Plain && safe > r.released {
		return store.Release(ctx, r.conn, safe)
	}
	return nil
}

func (r *relay) sayIfUnacknowledged() {
	if r.node.Role == store.Plain && r.stamp.Position > 0 && !r.out.Acknowledged() && !r.saidUnacknowledged {
		r.saidUnacknowledged = true
		slog.Warn("no walpipe sink is reading, so the events stay in the outbox, and the next run writes them again",
			"hint", "--ack write deletes them as lines are written")
	}
}

// vacuum does not wait for autovacuum, which may come only once a minute, or be off.
func (r *relay) vacuum(ctx context.Context) {
	const often, seldom, many = 2 * time.Second, time.Minute, 2000
	if since := time.Since(r.vacuumedAt); r.released == r.vacuumed || since < often || since < seldom && r.released < r.vacuumed+many || !r.vacuuming.TryLock() {
		return
	}
	r.vacuumed, r.vacuumedAt = r.released, time.Now()
	go func() { // on a connection of its own, so that sales do not wait for it
		defer r.vacuuming.Unlock()
		conn, err := postgres.Connect(ctx, r.source)
		if err == nil {
			defer postgres.Close(conn.PgConn())
			_, err = conn.Exec(ctx, "VACUUM (SKIP_LOCKED, TRUNCATE off) walpipe.outbox, walpipe.outbox_transaction")
		}
		if err != nil && ctx.Err() == nil {
			slog.Warn("could not vacuum the outbox", "cause", err)
		}
	}()
}
