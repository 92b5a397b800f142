package apply

import (
	"context"
	"log/slog"
	"time"

	"github.com/walpipe/walpipe/internal/postgres"
)

// workingElsewhere is the last query of an applier that is idle in its transaction for a good reason.
const workingElsewhere = "SELECT -- walpipe is at work on another connection"

// frozenHolder finds the session that has the lock which $1 waits for, if it is itself waiting for its client. The text changes with any progress, and the flag is workingElsewhere.
const frozenHolder = `SELECT coalesce(min(format('%s %s %s', a.pid, a.state_change, p.bytes_processed)), ''), bool_or(a.query = $2) IS TRUE
	FROM pg_stat_activity a LEFT JOIN pg_stat_progress_copy p USING (pid)
	WHERE a.pid = ANY (pg_blocking_pids($1)) AND a.wait_event IN ('ClientRead', 'ClientWrite')
	AND EXISTS (SELECT FROM pg_stat_activity WHERE pid = $1 AND wait_event = 'advisory')`

// evictFrozen ends the session of another applier that stands still inside its transaction, on a host that is paused or cut
// off, for as long as this one waits for the origins' lock. That is always safe: its rows and its position roll back together.
func (a *applier) evictFrozen(ctx context.Context) (stop func()) {
	const patience, every = 2 * time.Second, 100 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	waiter := a.conn.PgConn().PID()
	timer := time.AfterFunc(500*time.Millisecond, func() {
		conn, err := postgres.Connect(ctx, a.target)
		if err == nil {
			defer postgres.Close(conn.PgConn())
		}
		for seen, since := "", time.Now(); err == nil; time.Sleep(every) {
			var holder string
			var working bool
			switch err = conn.QueryRow(ctx, frozenHolder, waiter, workingElsewhere).Scan(&holder, &working); {
			case working: // CREATE INDEX CONCURRENTLY would wait for our snapshot, so we let go and try again
				_, err = conn.Exec(ctx, "SELECT pg_terminate_backend($1)", waiter)
			case holder != seen || holder == "":
				seen, since = holder, time.Now()
			case time.Since(since) > patience:
				slog.Warn("ending the session of another pgapply, which has stood still inside its transaction")
				_, err = conn.Exec(ctx, "SELECT pg_terminate_backend(split_part($1, ' ', 1)::int)", holder)
			}
		}
		if ctx.Err() == nil {
			slog.Warn("waiting for another pgapply, and cannot tell or end one that is frozen", "cause", err)
		}
	})
	return func() { timer.Stop(); cancel() }
}
