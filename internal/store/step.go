package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
)

// Step has workers run one statement of the newest migration. pgcapture drops the rows between it and its StepEnd.
type Step struct {
	Migration int
	// From and To bound the statement in the migration's SQL.
	From, To int
	Settings map[string]string
	// Alone marks a statement that cannot run in a transaction, and so may have run before. Indexes then maps
	// the name of each index that it made to its definition, and of each that it dropped to "".
	Alone   bool              `json:",omitzero"`
	Indexes map[string]string `json:",omitempty"`
}

// Kind implements Command.
func (Step) Kind() string { return "step" }

// StepEnd follows a Step.
type StepEnd struct{ Fills []Fill }

// Kind implements Command.
func (StepEnd) Kind() string { return "step_end" }

// Fill is the value that a new column took in all of a table's rows, which may have come from now().
type Fill struct {
	pattern.Name
	Column, Value string
}

// Read returns the column's value in any one row, or pgx.ErrNoRows.
func (f Fill) Read(ctx context.Context, conn *pgx.Conn) (value string, err error) {
	err = conn.QueryRow(ctx, "SELECT format('%s', "+postgres.Ident(f.Column)+") FROM ONLY "+postgres.Table(f.Name)+" LIMIT 1").Scan(&value)
	return value, err
}

// Indexes maps the name of each valid index to its definition, and of each invalid one to "".
func Indexes(ctx context.Context, conn *pgx.Conn) (indexes map[string]string, err error) {
	err = conn.QueryRow(ctx, `SELECT coalesce(jsonb_object_agg(indexrelid::regclass, CASE WHEN indisvalid THEN pg_get_indexdef(indexrelid) ELSE '' END), '{}')
		FROM pg_index JOIN pg_class c ON c.oid = indrelid WHERE indexrelid >= 16384 AND c.relkind IN ('r', 'm') AND c.relpersistence <> 't'`).Scan(&indexes)
	return indexes, err
}
