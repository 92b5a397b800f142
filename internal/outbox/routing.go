package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
)

// Routing is what the topology, and the filter of its snapshot, say of a node's tables.
type Routing struct {
	Routes map[pattern.Name]store.Route
	// Recorded are the tables that may have writes in the outbox.
	Recorded map[pattern.Name]bool

	node     string
	filtered map[pattern.Name]bool
}

// LoadRouting needs the schema.
func LoadRouting(ctx context.Context, conn *pgx.Conn, node store.Node) (r *Routing, err error) {
	r = &Routing{Recorded: map[pattern.Name]bool{}, node: node.Name, filtered: map[pattern.Name]bool{}}
	if r.Routes, err = store.Routes(ctx, conn); err != nil {
		return nil, err
	}
	rows, _ := conn.Query(ctx, "SELECT nspname, relname FROM walpipe.layout JOIN pg_class c ON c.oid = relation JOIN pg_namespace n ON n.oid = relnamespace")
	recorded, err := pgx.CollectRows(rows, pgx.RowToStructByPos[pattern.Name])
	for _, name := range recorded {
		r.Recorded[name] = true
	}
	if err != nil || node.Filter.IsZero() {
		return r, err
	}
	tables, err := publication.Tables(ctx, conn)
	for _, t := range tables {
		r.filtered[t.Name] = !node.Filter.Match(t.Names()...)
	}
	return r, err
}

// Gets reports whether a worker applies a table's changes.
func (r *Routing) Gets(name pattern.Name) bool {
	return !r.filtered[name] && r.Routes[name].Reaches(r.node)
}
