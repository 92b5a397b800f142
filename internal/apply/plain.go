package apply

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/store"
)

// writer sends statements in a pipeline, and checks their row counts.
type writer struct {
	*applier
	path    path
	written map[*table]bool // since the last finish
	queued  pgx.Batch
	expects []expectation
}

// expectation is how many rows a queued statement must find, and the change to blame.
type expectation struct {
	atLeast int
	change  change
}

// pipelineDepth bounds the memory of queued statements.
const pipelineDepth = 500

func (w *writer) queue(ctx context.Context, expect expectation, sql string, arguments ...any) error {
	w.queued.Queue(sql, arguments...)
	if w.expects = append(w.expects, expect); len(w.expects) < pipelineDepth {
		return nil
	}
	return w.flush(ctx)
}

func (w *writer) flush(ctx context.Context) (err error) {
	if w.queued.Len() == 0 {
		return nil
	}
	queued, expects := w.queued, w.expects
	w.queued, w.expects = pgx.Batch{}, w.expects[:0]
	results := w.conn.SendBatch(ctx, &queued)
	for _, expect := range expects {
		tag, err := results.Exec()
		if err == nil && tag.RowsAffected() < int64(expect.atLeast) {
			err = errNoRow
		}
		if unprepared, ok := errors.AsType[pgx.ErrPreprocessingBatch](err); ok { // all are prepared before the first runs
			if i := slices.IndexFunc(queued.QueuedQueries, func(q *pgx.QueuedQuery) bool { return q.SQL == unprepared.SQL() }); i >= 0 && i < len(expects) {
				expect, err = expects[i], unprepared.Unwrap()
			}
		}
		if err != nil {
			_ = results.Close()
			return &rowError{expect.change, err}
		}
	}
	return results.Close()
}

// finish sends what is queued, and proves that the tables written were as they were described.
func (w *writer) finish(ctx context.Context) error {
	if len(w.written) > 0 {
		checkUnchanged(&w.queued, slices.Collect(maps.Keys(w.written)))
		clear(w.written)
	}
	return w.flush(ctx)
}

// inOrder is the plain path: one statement for each change.
func (w *writer) inOrder(ctx context.Context, changes []change) error {
	for _, c := range changes {
		bound, values := c.shape.binding, w.batch.valuesOf(&c)
		if bound.statements == nil {
			if bound.table.recorded && bound.upserts() && bound.complete {
				bound.statements = newEvictions(bound)
			}
			bound.statements = append(bound.statements, newStatement(bound))
		}
		expect := expectation{change: c}
		if bound.needsRow() {
			expect.atLeast = 1
		}
		for _, s := range bound.statements {
			arguments := make([]any, len(s.parameters))
			for i, parameter := range s.parameters {
				if text := w.batch.input(parameter.column, values[parameter.value]); text != nil {
					arguments[i] = string(text) // pgx passes a string on as it is, whatever the type
				}
			}
			if err := w.queue(ctx, expect, s.sql, arguments...); err != nil {
				return err
			}
		}
	}
	return nil
}

// truncate empties the tables and no others. PostgreSQL refuses to truncate a table
// that one outside the group refers to, so then the rows are deleted.
func (w *writer) truncate(ctx context.Context, changes []change) error {
	if err := w.flush(ctx); err != nil {
		return err
	}
	var names []string
	var oids []uint32
	for _, c := range changes {
		if t := c.shape.binding.table; !t.recorded || len(t.Keys) == 0 {
			names, oids = append(names, t.only()), append(oids, t.OID)
		} else if err := w.deleteAroundPending(ctx, c, t, "true"); err != nil {
			return err
		}
	}
	if len(names) == 0 {
		return nil
	}
	var referenced bool
	if err := w.conn.QueryRow(ctx, `WITH emptied AS (SELECT unnest($1::oid[]) UNION SELECT pg_partition_tree.relid FROM unnest($1::oid[]) root, pg_partition_tree(root))
		SELECT EXISTS (SELECT FROM pg_constraint WHERE confrelid IN (TABLE emptied) AND conrelid NOT IN (TABLE emptied))`, oids).Scan(&referenced); err != nil {
		return err
	}
	if !referenced {
		if w.node.Role == store.Worker {
			if err := w.lockBetweenWriters(ctx, changes[0], strings.Join(names, ", ")); err != nil {
				return err
			}
		}
		return w.queue(ctx, expectation{change: changes[0]}, "TRUNCATE "+strings.Join(names, ", "))
	}
	for _, name := range names {
		if err := w.queue(ctx, expectation{change: changes[0]}, "DELETE FROM "+name); err != nil {
			return err
		}
	}
	return nil
}
