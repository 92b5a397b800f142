package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/sqlscript"
	"github.com/walpipe/walpipe/internal/store"
)

// migration returns one that has arrived, if it is intact and follows the one before.
func (w *writer) migration(ctx context.Context, id int) (store.Migration, error) {
	const rebuild = "this node cannot follow main any more; restore it from a new snapshot"
	log, err := store.Migrations(ctx, w.conn, id-1)
	if err != nil {
		return store.Migration{}, err
	}
	if id == 1 {
		log = append([]store.Migration{{}}, log...)
	}
	switch {
	case len(log) < 2 || log[0].ID != id-1 || log[1].ID != id || log[1].PreviousChecksum != log[0].Checksum:
		return store.Migration{}, fault.Fixf(rebuild, "main's migration number %d does not follow the last one that ran here", id)
	case store.Checksum(log[1].SQL) != log[1].Checksum:
		return store.Migration{}, fault.Fixf(rebuild, "migration %s does not match its checksum", log[1])
	}
	return log[1], nil
}

// step runs one statement of a migration, at its place among the rows.
func (w *writer) step(ctx context.Context, step store.Step) error {
	if len(w.open.verdicts) > 1 {
		return errNotAlone
	}
	m, err := w.migration(ctx, step.Migration)
	if err := cmp.Or(err, w.finish(ctx)); err != nil {
		return err
	}
	if step.From < 0 || step.From > step.To || step.To > len(m.SQL) {
		return fmt.Errorf("main names a statement outside migration %s", m)
	}
	sql, settings := m.SQL[step.From:step.To], sqlscript.Settings(step.Settings)
	delete(settings, "session_replication_role")
	run := func(sql string) error { return w.runUndoably(ctx, sql, settings) }
	if step.Alone {
		run = func(sql string) error { return w.runAlone(ctx, sql, settings, step.Indexes) }
	}
	w.forgetTables()
	err = w.makeWay(ctx, run(sql), sql, step.Alone, run)
	w.forgetTables()
	if err == nil {
		slog.Info("ran a statement of a migration", "migration", m.String(), "line", 1+strings.Count(m.SQL[:step.From], "\n"))
	}
	if err == nil || postgres.Transient(err) {
		return err
	}
	return fault.Fix(fmt.Errorf("migration %s failed here: %w%s\nstatement: %.2000s", m, err, postgres.Detail(err), sql),
		"none of it has taken effect; remove the cause in this database and start again")
}

func (w *writer) runUndoably(ctx context.Context, sql string, settings sqlscript.Settings) error {
	if _, err := w.conn.Exec(ctx, "SAVEPOINT step"); err != nil {
		return err
	}
	end := "RELEASE step"
	_, err := settings.Run(ctx, w.conn, sql)
	if err != nil {
		end = "ROLLBACK TO step; " + end
	}
	return cmp.Or(err, w.conn.PgConn().Exec(ctx, end).Close())
}

// runAlone uses a connection of its own. It may have been cut short before, so it first looks at what is there.
func (w *writer) runAlone(ctx context.Context, sql string, settings sqlscript.Settings, wanted map[string]string) error {
	// A simple query ends our last portal, whose snapshot CREATE INDEX CONCURRENTLY would wait for.
	if err := w.conn.PgConn().Exec(ctx, workingElsewhere).Close(); err != nil {
		return err
	}
	conn, err := postgres.Connect(ctx, w.target)
	if err != nil {
		return err
	}
	defer postgres.Close(conn.PgConn())
	present, err := store.Indexes(ctx, conn)
	done := len(wanted) > 0
	for name, definition := range wanted {
		here, exists := present[name]
		done = done && here == definition && exists == (definition != "")
		if err == nil && exists && here == "" && definition != "" {
			_, err = conn.Exec(ctx, "DROP INDEX CONCURRENTLY "+name) // half built; the name is as the server quoted it
		}
	}
	if err == nil && !done {
		settings["default_transaction_read_only"] = "off"
		_, err = settings.Run(ctx, conn, sql)
	}
	return err
}

// fill gives new columns the value that they took on main, if they took another here.
func (w *writer) fill(ctx context.Context, end store.StepEnd) error {
	for _, f := range end.Fills {
		value, err := f.Read(ctx, w.conn)
		if err == nil && value != f.Value {
			_, err = w.conn.Exec(ctx, "UPDATE ONLY "+postgres.Table(f.Name)+" SET "+postgres.Ident(f.Column)+" = $1", pgx.QueryExecModeDescribeExec, f.Value)
		}
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			return fmt.Errorf("fill column %s of %s: %w", f.Column, f.Name, err)
		}
	}
	return w.alignOutbox(ctx)
}
