package apply

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fleet"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
)

// keepHouse is main's work between batches: it answers requests to verify, sends the stale tables, and forgets old batches.
func (a *applier) keepHouse(ctx context.Context) error {
	if err := a.answerVerifyRequests(ctx); err != nil {
		return err
	}
	if a.parkedSince && time.Since(a.sentStale) > 10*time.Second {
		rows, _ := a.conn.Query(ctx, "SELECT schema_name, table_name FROM walpipe.stale")
		names, err := pgx.CollectRows(rows, pgx.RowToStructByPos[pattern.Name])
		for _, name := range names {
			if err == nil {
				err = postgres.Atomically(ctx, a.conn, func() error { return a.sendStale(ctx, name) })
			}
		}
		if postgres.Code(err) == postgres.LockNotAvailable { // later, rather than hold up the workers
			a.sentStale = time.Now()
			return nil
		} else if err != nil {
			return err
		}
		if a.parkedSince = false; len(names) > 0 {
			a.sentStale = time.Now()
		}
	}
	if time.Since(a.forgot) < time.Hour {
		return nil
	}
	a.forgot = time.Now()
	// Each worker's newest batch stays, however old.
	_, err := a.conn.Exec(ctx, `WITH old AS (DELETE FROM walpipe.taken t WHERE at < now() - interval '30 days'
			AND NOT EXISTS (SELECT FROM walpipe.position p WHERE p.origin = t.origin AND (p.batch = t.batch OR p.position - '0/0' < t.position)) RETURNING origin, position)
		UPDATE walpipe.worker w SET forgotten = greatest(forgotten, o.position) FROM (SELECT origin, max(position) AS position FROM old GROUP BY 1) o WHERE o.origin = w.origin`)
	return err
}

func (a *applier) sendStale(ctx context.Context, name pattern.Name) error {
	var replicated bool
	err := a.conn.QueryRow(ctx, `WITH done AS (DELETE FROM walpipe.stale WHERE schema_name = $1 AND table_name = $2)
		SELECT EXISTS (SELECT FROM walpipe.topology WHERE schema_name = $1 AND table_name = $2), set_config('lock_timeout', '300ms', true)`,
		name.Schema, name.Table).Scan(&replicated, nil)
	if err == nil && replicated {
		slog.Info("sending a table again, since a parked transaction wrote it under another name or key", "table", name.String())
		_, err = fleet.Resend(ctx, a.conn, name)
	}
	return err
}
