// Package publication keeps the publications that walpipe makes for a slot.
package publication

import (
	"context"
	_ "embed"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/pattern"
)

//go:embed sql/tables.sql
var tablesQuery string

// Table is a table of the source, as far as publishing it is concerned.
type Table struct {
	pattern.Name
	OID         uint32
	Partitioned bool
	Parent      *Table // set on a partition

	OfExtension, HasPrimaryKey bool

	// A Plan sets these. Chosen tables are to be replicated, even if they cannot be published just now.
	Rule                  Rule
	Chosen                bool
	Treatment, WasTreated Treatment

	unlogged, attached, owned, full bool
	// identified tables can publish updates and deletes; fullWorks says that REPLICA IDENTITY FULL would make it so.
	identified, fullWorks bool
	// byPrimaryKey on a partitioned table means that its future partitions are identified too.
	byPrimaryKey bool
}

// Tables lists the tables that could be published, by name.
func Tables(ctx context.Context, conn *pgx.Conn) ([]*Table, error) {
	byOID, parents := map[uint32]*Table{}, map[*Table]uint32{}
	rows, _ := conn.Query(ctx, tablesQuery)
	tables, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*Table, error) {
		var t Table
		var parent uint32
		err := row.Scan(&t.OID, &t.Schema, &t.Table, &t.Partitioned, &t.unlogged, &parent,
			&t.attached, &t.owned, &t.OfExtension, &t.HasPrimaryKey, &t.full, &t.fullWorks, &t.identified, &t.byPrimaryKey)
		byOID[t.OID], parents[&t] = &t, parent
		return &t, err
	})
	for _, t := range tables {
		t.Parent = byOID[parents[t]]
	}
	return tables, err
}

// Names returns the table's own name and those of the tables that it is a partition of.
func (t *Table) Names() (names []pattern.Name) {
	for ; t != nil; t = t.Parent {
		names = append(names, t.Name)
	}
	return names
}

// List names tables in a message, but not hundreds of them.
func List(tables []*Table) string {
	const most = 50
	var names []string
	for _, t := range tables[:min(len(tables), most)] {
		names = append(names, t.String())
	}
	if len(tables) > most {
		names = append(names, "and more")
	}
	return strings.Join(names, ", ")
}
