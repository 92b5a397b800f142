package apply

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
	"github.com/walpipe/walpipe/internal/verify"
)

// asked reports whether a verify is meant for this node.
func (w *writer) asked(only string) bool {
	return w.node.Role == store.Worker && (only == "" || only == w.node.Origin())
}

func (w *writer) checksum(ctx context.Context, c verify.Checksum) error {
	if err := w.loadRouting(ctx); err != nil || !w.asked(c.Only) || !w.routing.Gets(c.Name) {
		return err
	}
	if len(w.open.verdicts) > 1 { // the batch's receipts have been taken ahead of their rows
		return errNotAlone
	}
	return c.Obey(ctx, w.conn)
}

func (w *writer) conclude(ctx context.Context, c verify.Conclude) error {
	if err := w.loadRouting(ctx); err != nil || !w.asked(c.Only) {
		return err
	}
	return c.Obey(ctx, w.conn, w.routing.Gets)
}

func (w *writer) clear(ctx context.Context, blame change, c verify.Clear) error {
	if err := w.loadRouting(ctx); err != nil || !slices.Contains(c.Origins, w.node.Origin()) {
		w.path = max(w.path, upsertPath) // the rows that follow are already here
		return err
	}
	t, err := w.table(ctx, c.Name)
	if err := cmp.Or(err, c.Forget(ctx, w.conn)); err != nil {
		return err
	}
	return w.deleteAroundPending(ctx, blame, t, c.Within(c.Numbers))
}

// answerVerifyRequests works on a connection of its own, so that the workers' sales do not wait for it.
func (a *applier) answerVerifyRequests(ctx context.Context) error {
	var wanted bool
	err := a.conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM walpipe.worker WHERE wants_verify IS NOT NULL)").Scan(&wanted)
	if wanted && a.verifying.TryLock() {
		go func() {
			defer a.verifying.Unlock()
			conn, err := postgres.Connect(ctx, a.target)
			if err == nil {
				defer postgres.Close(conn.PgConn())
				err = verify.AnswerRequests(ctx, conn)
			}
			if err != nil && ctx.Err() == nil {
				slog.Warn("could not verify a worker that asked for it", "cause", err)
			}
		}()
	}
	return err
}
