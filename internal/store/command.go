package store

import (
	"context"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pgoutput"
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
