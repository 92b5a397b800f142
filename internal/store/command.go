package store

import (
	"context"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pgoutput"
	"github.com/walpipe/walpipe/internal/postgres"
)

// The shared tables. Of CommandTable only the inserts are published.
var (
	TopologyTable  = pattern.Name{Schema: Schema, Table: "topology"}
	MigrationTable = pattern.Name{Schema: Schema, Table: "migration"}
	CommandTable   = pattern.Name{Schema: Schema, Table: format.CommandTable}
)

// IsLocal reports whether a table is one of walpipe's that describe only the node that they are on.
func IsLocal(name pattern.Name) bool {
	return name.Schema == Schema && name != TopologyTable && name != MigrationTable && name != CommandTable
}

// Command is the body of a row of walpipe.command, as JSON. These bodies are stored in
// streams and files: a field may be added, and none may change its meaning.
type Command interface{ Kind() string }

// Send puts a command in main's WAL.
func Send(ctx context.Context, conn *pgx.Conn, command Command) error {
	var queries pgx.Batch
	QueueCommand(&queries, command)
	return conn.SendBatch(ctx, &queries).Close()
}

// QueueCommand is Send for a batch.
func QueueCommand(queries *pgx.Batch, command Command) {
	body, _ := json.Marshal(command, jsontext.AllowInvalidUTF8(true)) // commands hold nothing else that can fail
	queries.Queue("SELECT walpipe.send($1, $2, NULL)", command.Kind(), string(body))
}

// Changes is a command that pgcapture writes as ordinary lines: a truncate, or an
// insert or delete for each of the records in the command's data.
type Changes struct {
	Action string
	pgoutput.Relation
}

// Kind implements Command.
func (Changes) Kind() string { return "changes" }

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
