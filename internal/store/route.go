package store

import (
	"context"
	"path"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/pattern"
)

// Route is a row of walpipe.topology.
type Route struct {
	pattern.Name
	MainOID  uint32
	Writable bool
	// Nodes are patterns for the workers that get the table; nil is all of them.
	Nodes []string `json:",omitzero"`

	// Columns maps each column's name to its number and type, with a * if it is in the primary key.
	Columns map[string]string
	// ColumnsSince is the ID of the last migration that renamed, retyped or dropped one; KeySince, that changed the key or the table's name.
	ColumnsSince, KeySince int
}

// Reaches reports whether a worker gets the table.
func (r Route) Reaches(node string) bool {
	return r.Nodes == nil || slices.ContainsFunc(r.Nodes, func(p string) bool {
		matched, _ := path.Match(p, node) // the topology file's reader has checked p
		return matched
	})
}

// Routes returns the topology.
func Routes(ctx context.Context, conn *pgx.Conn) (map[pattern.Name]Route, error) {
	rows, _ := conn.Query(ctx, "SELECT schema_name, table_name, main_oid, writable, nodes, columns, columns_since, key_since FROM walpipe.topology")
	list, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Route])
	routes := make(map[pattern.Name]Route, len(list))
	for _, route := range list {
		routes[route.Name] = route
	}
	return routes, err
}

// SaveRoute queues the statement that adds or replaces a route.
func SaveRoute(batch *pgx.Batch, r Route) {
	batch.Queue(`INSERT INTO walpipe.topology VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (schema_name, table_name) DO UPDATE
		SET main_oid = excluded.main_oid, writable = excluded.writable, nodes = excluded.nodes,
		columns = excluded.columns, columns_since = excluded.columns_since, key_since = excluded.key_since`,
		r.Schema, r.Table, r.MainOID, r.Writable, r.Nodes, r.Columns, r.ColumnsSince, r.KeySince)
}

// DeleteRoute queues the statement that removes a route.
func DeleteRoute(batch *pgx.Batch, name pattern.Name) {
	batch.Queue("DELETE FROM walpipe.topology WHERE schema_name = $1 AND table_name = $2", name.Schema, name.Table)
}
