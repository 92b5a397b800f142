package apply

import (
	"cmp"
	"context"
	"fmt"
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
	if err != nil {
		return err
	}
	remove := func(condition string) error {
		return cmp.Or(w.deleteAroundPending(ctx, blame, t, condition), w.flush(ctx))
	}
	return c.Obey(ctx, w.conn, remove, func() error { return w.insertValues(ctx, blame, t, c) })
}

// insertValues inserts the rows of a keyless table that a repair has for this worker.
func (w *writer) insertValues(ctx context.Context, blame change, t *table, c verify.Clear) error {
	slots, arrays := make([]slot, len(c.Columns)), make([]any, len(c.Columns))
	for i, name := range c.Columns {
		if t.byName[name] == nil || i >= len(c.Values) {
			return fmt.Errorf("repair %s: there is no column %q", c.Name, name)
		}
		slots[i], arrays[i] = slot{column: t.byName[name], value: i}, c.Values[i]
	}
	return w.queue(ctx, expectation{change: blame}, fmt.Sprintf("INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM unnest(%s) v%[2]s", t.quoted, columnList(slots),
		join(slots, ", ", func(v slot) string { return v.quoted + "::" + v.Type }),
		join(slots, ", ", func(v slot) string { return fmt.Sprintf("$%d::text[]", v.value+1) })), arrays...)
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
