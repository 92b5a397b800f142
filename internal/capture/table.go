package capture

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pgoutput"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// table is a relation compiled for the per-row loop.
type table struct {
	relation *pgoutput.Relation
	encoder  *format.TableEncoder
	// local tables describe one node, and are never passed on, whatever the publication says.
	local    bool
	commands bool
	key      []format.Datum
}

// identity returns the columns that find the old row.
func (t *table) identity(action format.Action, old, updated []format.Datum) ([]format.Datum, error) {
	if len(old) == 0 {
		old = updated // the key did not change
	}
	columns := t.relation.Columns
	if action != format.Truncate && (len(old) != len(columns) || action != format.Delete && len(updated) != len(columns)) {
		return nil, fmt.Errorf("the server sent a row that does not fit the %d columns of %s.%s", len(columns), t.relation.Schema, t.relation.Table)
	}
	if action == format.Update || action == format.Delete {
		for i := range columns {
			if columns[i].Identity {
				t.key[i] = old[i]
			}
		}
	}
	return t.key, nil
}

func (c *catalog) compile(ctx context.Context, relation *pgoutput.Relation, config *Config) (*table, error) {
	fields := make([]format.Field, len(relation.Columns))
	for i, column := range relation.Columns {
		typeName, err := c.typeName(ctx, column)
		if err != nil {
			return nil, err
		}
		fields[i] = format.Field{Name: column.Name, Type: typeName, Style: postgres.StyleOf(column.Type, config.BareNumbers)}
	}
	var primaryKey []format.Field
	if config.includes("pk") {
		names, err := c.primaryKey(ctx, relation.OID)
		if err != nil {
			return nil, err
		}
		primaryKey = slices.DeleteFunc(append([]format.Field{}, fields...), func(f format.Field) bool { return !slices.Contains(names, f.Name) })
	}
	name := pattern.Name{Schema: relation.Schema, Table: relation.Table}
	return &table{
		relation: relation, encoder: format.NewTableEncoder(relation.Schema, relation.Table, fields, primaryKey),
		local: store.IsLocal(name) || !c.hidden.Match(name), commands: name == store.CommandTable, key: make([]format.Datum, len(fields)),
	}, nil
}

var oneQuotedName = regexp.MustCompile(`^"[^"]*"$`)

// typeName spells a type as wal2json does for pg_recvlogical.
func (c *catalog) typeName(ctx context.Context, column pgoutput.Column) (string, error) {
	name, known := c.typeNames[column.Type][column.Modifier]
	if known {
		return name, nil
	}
	if err := c.use(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT format_type($1, $2)", column.Type, column.Modifier).Scan(&name)
	}); err != nil {
		return "", fmt.Errorf("look up type %d: %w", column.Type, err)
	}
	if name == "???" { // dropped since
		name = c.sentTypeNames[column.Type]
	} else if oneQuotedName.MatchString(name) {
		name = name[1 : len(name)-1]
	}
	if c.typeNames[column.Type] == nil {
		c.typeNames[column.Type] = map[int32]string{}
	}
	c.typeNames[column.Type][column.Modifier] = name
	return name, nil
}

// noteType takes the server's word on a user's type, and looks it up again if it has been renamed.
func (c *catalog) noteType(oid uint32, name string) {
	if c.sentTypeNames[oid] != name {
		c.sentTypeNames[oid] = name
		delete(c.typeNames, oid)
	}
}

func (c *catalog) primaryKey(ctx context.Context, table uint32) (names []string, err error) {
	err = c.use(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT array(SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
			WHERE conrelid = $1 AND contype = 'p' AND NOT condeferrable)`, table).Scan(&names)
	})
	return names, err
}
