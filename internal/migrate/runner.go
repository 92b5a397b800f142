package migrate

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/fleet"
	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/sqlscript"
	"github.com/walpipe/walpipe/internal/store"
)

// runner runs one migration. A statement that only changes rows reaches the workers as those rows, and so gives
// them main's random keys and timestamps. One that changes the catalog reaches them as SQL, and main follows it
// with its own version of each table that it wrote to.
type runner struct {
	*Migrator
	*script
	record   store.Migration
	settings sqlscript.Settings

	tables []*publication.Table
	// sent is the state of each table when the workers last had all of its changes.
	sent map[uint32]tableState
}

func (r *runner) inTransaction(ctx context.Context, work func() error) error {
	begin := fmt.Sprintf("BEGIN; SET LOCAL lock_timeout = %d", r.LockTimeout.Milliseconds())
	return pgx.BeginTxFunc(ctx, r.Conn, pgx.TxOptions{BeginQuery: begin}, func(pgx.Tx) error {
		var queries pgx.Batch
		store.SaveMigration(&queries, r.record)
		if err := r.Conn.SendBatch(ctx, &queries).Close(); err != nil {
			return err
		}
		return work()
	})
}

func (r *runner) execute(ctx context.Context, statement sqlscript.Statement) (sqlscript.Settings, error) {
	after, err := r.settings.Run(ctx, r.Conn, r.text(statement))
	if err != nil {
		return nil, r.explain(statement, err)
	}
	return after, nil
}

func (r *runner) runInOrder(ctx context.Context) (err error) {
	if r.main != nil {
		if err := r.begin(ctx); err != nil {
			return err
		}
	}
	for _, statement := range r.statements {
		switch {
		case r.main == nil || surelyData(statement):
			r.settings, err = r.execute(ctx, statement)
		case probablyData(statement):
			err = r.tryAsData(ctx, statement)
		default:
			err = r.step(ctx, statement)
		}
		if err != nil {
			return err
		}
	}
	if r.main == nil {
		return nil
	}
	// Deferred triggers may write too.
	if _, err := r.Conn.Exec(ctx, "SET CONSTRAINTS ALL IMMEDIATE"); err != nil {
		return r.explain(r.statements[len(r.statements)-1], err)
	}
	if err := r.sendUnpublished(ctx); err != nil {
		return err
	}
	aligned, err := r.main.Align(ctx, false)
	if err != nil {
		return r.cannotReplicate(err)
	}
	aligned.Warn()
	return r.checkWritable(ctx)
}

// checkWritable comes only at the end, since a migration is the way to mend what it finds.
func (r *runner) checkWritable(ctx context.Context) error {
	if err := outbox.CheckWritable(ctx, r.Conn); err != nil {
		return r.cannotReplicate(err)
	}
	return nil
}

func (r *runner) cannotReplicate(cause error) error {
	return fmt.Errorf("%s would leave a table that cannot be replicated, so it has changed nothing: %w", r.path, cause)
}

// begin refuses to go on from tables that were made or changed outside any migration: workers may not have them.
func (r *runner) begin(ctx context.Context) error {
	var counting bool
	if err := r.Conn.QueryRow(ctx, "SELECT current_setting('track_counts')::bool").Scan(&counting); err != nil || !counting {
		return cmp.Or(err, fault.Fixf("turn it on, as it is by default", "track_counts is off, and it tells what a migration writes"))
	}
	aligned, err := r.main.Align(ctx, false)
	if err != nil {
		return err
	}
	if len(aligned.Lacking) > 0 {
		return fault.Fixf("drop them and make them in a migration; or create them on each worker too, and run `schemactl reconcile`",
			"tables match the topology but are not replicated, since they were made outside a migration: %s", publication.List(aligned.Lacking))
	}
	r.tables = aligned.Tables
	r.sent, err = readStates(ctx, r.Conn)
	return err
}

func (r *runner) tryAsData(ctx context.Context, statement sqlscript.Statement) error {
	before, err := catalogWrites(ctx, r.Conn, "SAVEPOINT walpipe_try")
	if err != nil {
		return err
	}
	settings, err := r.execute(ctx, statement)
	if err != nil {
		return err
	}
	after, err := catalogWrites(ctx, r.Conn, "")
	if err != nil {
		return err
	}
	if after == before {
		r.settings = settings
		_, err = r.Conn.Exec(ctx, "RELEASE walpipe_try")
		return err
	}
	if _, err := r.Conn.Exec(ctx, "ROLLBACK TO walpipe_try; RELEASE walpipe_try"); err != nil {
		return err
	}
	return r.step(ctx, statement)
}

func (r *runner) newStep(statement sqlscript.Statement) store.Step {
	return store.Step{Migration: r.record.ID, From: statement.From, To: statement.To, Settings: r.settings}
}

// step runs a statement that the workers run too.
func (r *runner) step(ctx context.Context, statement sqlscript.Statement) (err error) {
	if err := r.sendUnpublished(ctx); err != nil {
		return err
	}
	if err := store.Send(ctx, r.Conn, r.newStep(statement)); err != nil {
		return err
	}
	if r.settings, err = r.execute(ctx, statement); err != nil {
		return err
	}
	before := r.sent
	if r.sent, err = readStates(ctx, r.Conn); err != nil {
		return err
	}
	fills, err := r.fills(ctx, before)
	if err := cmp.Or(err, store.Send(ctx, r.Conn, store.StepEnd{Fills: fills})); err != nil {
		return err
	}
	aligned, err := r.main.Align(ctx, true)
	if err != nil {
		return err
	}
	r.tables = aligned.Tables
	return r.resend(ctx, func(t *publication.Table) bool {
		was, is := before[t.OID], r.sent[t.OID]
		return slices.Contains(aligned.Lacking, t) || !is.sameWrites(was) || is.file != was.file && !rewritesAlike(statement)
	})
}

// sendUnpublished sends the tables that had changes which the publication did not carry.
func (r *runner) sendUnpublished(ctx context.Context) (err error) {
	before := r.sent
	if r.sent, err = readStates(ctx, r.Conn); err != nil {
		return err
	}
	return r.resend(ctx, func(t *publication.Table) bool {
		was, is := before[t.OID], r.sent[t.OID]
		return t.Treatment == publication.InsertsOnly && is.rewrites != was.rewrites ||
			t.Treatment == publication.LeftOut && (!is.sameWrites(was) || is.file != was.file)
	})
}

func (r *runner) resend(ctx context.Context, needed func(*publication.Table) bool) error {
	for _, t := range r.tables {
		if t.Chosen && !t.Partitioned && needed(t) {
			rows, err := fleet.Resend(ctx, r.Conn, t.Name)
			if err != nil {
				return err
			}
			if rows > 0 {
				slog.Info("sending main's version of a table", "migration", r.path, "table", t.String(), "rows", rows)
			}
		}
	}
	return nil
}
