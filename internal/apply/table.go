package apply

import (
	"context"
	_ "embed"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

var (
	//go:embed sql/describe.sql
	describeQuery string
	//go:embed sql/fingerprint.sql
	fingerprintQuery string
)

// description is what the target's catalog says of a table.
type description struct {
	OID         uint32
	Partitioned bool
	// Root is the top of its partition tree, or its own OID.
	Root uint32
	// Reacts means that a trigger or rule fires on replicated rows, and may look at other tables.
	Reacts  bool
	Columns []*column
	Keys    [][]keyColumn
}

type table struct {
	description
	constraints
	// recorded means that this worker writes the table too.
	recorded    bool
	name        pattern.Name
	quoted      string
	byName      map[string]*column
	fingerprint int64
	forgotten   bool
}

type column struct {
	Number int
	Name   string
	// Type is the type under any domain, and has no length: a cast to it cuts nothing off.
	Type                               string
	TypeOID                            uint32
	Generated, AlwaysIdentity, IsArray bool
	// BuiltIn is the declared type, if it is one of PostgreSQL's own. Updates may leave out a column that is Toastable.
	BuiltIn   string
	Toastable bool
	// Equal is the operator that an index on the column can use, if there is one.
	Equal string

	index  int // in Columns
	quoted string
	binary binaryEncoder // nil if only the server can read the type
}

type keyColumn struct {
	Number int
	Equal  string
}

// only names the table without the tables that inherit from it.
func (t *table) only() string {
	if t.Partitioned {
		return t.quoted
	}
	return "ONLY " + t.quoted
}

// keySlots returns one of the keys, with each value at its column's place in that key.
func (t *table) keySlots(key int) (slots []slot) {
	for i, part := range t.Keys[key] {
		at := slices.IndexFunc(t.Columns, func(c *column) bool { return c.Number == part.Number })
		slots = append(slots, slot{t.Columns[at], i, part.Equal})
	}
	return slots
}

// keyNames returns the names of a key's columns, sorted.
func (t *table) keyNames(key int) (names []string) {
	for _, v := range t.keySlots(key) {
		names = append(names, v.Name)
	}
	slices.Sort(names)
	return names
}

func (a *applier) table(ctx context.Context, name pattern.Name) (*table, error) {
	if t := a.tables[name]; t != nil {
		return t, nil
	}
	if store.IsLocal(name) || name.Schema == "information_schema" || strings.HasPrefix(name.Schema, "pg_") {
		return nil, errors.New("the input may not write to this schema")
	}
	t := &table{name: name, quoted: postgres.Table(name), byName: map[string]*column{}}
	t.recorded = a.node.Role == store.Worker && a.routing != nil && a.routing.Recorded[name]
	var queries pgx.Batch
	var fingerprints []int64
	queries.Queue(fingerprintQuery, []string{t.quoted}).QueryRow(func(row pgx.Row) error { return row.Scan(&fingerprints) })
	queries.Queue(describeQuery, name.Schema, name.Table, t.recorded).QueryRow(func(row pgx.Row) error { return row.Scan(&t.description) })
	if err := a.conn.SendBatch(ctx, &queries).Close(); errors.Is(err, pgx.ErrNoRows) {
		return nil, errors.New("the target has no such table")
	} else if err != nil {
		return nil, err
	}
	if t.recorded || a.node.Role == store.Main {
		if err := a.loadConstraints(ctx, t); err != nil {
			return nil, err
		}
	}
	for i, c := range t.Columns {
		c.index, c.quoted, c.binary, t.byName[c.Name] = i, postgres.Ident(c.Name), binaryEncoders[c.TypeOID], c
	}
	t.fingerprint, a.tables[name] = fingerprints[0], t
	return t, nil
}

func (a *applier) forgetTables() {
	for _, t := range a.tables {
		t.forgotten = true
	}
	a.tables, a.partitionsFit, a.routing = map[pattern.Name]*table{}, map[partitioning]bool{}, nil
}

var errTableChanged = errors.New("a table was altered while rows were applied to it")

// checkUnchanged queues the proof that the tables, which the transaction has locked by now, are as they were described.
func checkUnchanged(queries *pgx.Batch, tables []*table) {
	names, described := make([]string, len(tables)), make([]int64, len(tables))
	for i, t := range tables {
		names[i], described[i] = t.quoted, t.fingerprint
	}
	queries.Queue(fingerprintQuery, names).QueryRow(func(row pgx.Row) error {
		var present []int64
		if err := row.Scan(&present); err != nil || slices.Equal(present, described) {
			return err
		}
		return errTableChanged
	})
}
