package apply

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/walpipe/walpipe/internal/postgres"
)

//go:embed sql/constraints.sql
var constraintsQuery string

// constraints is the part of a table's description that only main, and a worker that writes the table, need.
type constraints struct {
	Typed map[string]struct{ Type, Computed string }
	// Exclusive are the unique and exclusion indexes.
	Exclusive []struct {
		Where        string
		NullsCollide bool
		Parts        []struct{ Expression, Operator, Collation string }
	}
	ForeignKeys []*foreignKey
}

type foreignKey struct {
	OID               uint32
	Name              string
	IsChild, IsParent bool
	// Child and Parent are SQL.
	Child, Parent string
	ParentRoot    uint32
	// Parts are in the order of the parent's column names.
	Parts []struct{ Child, Parent, Type, Operator string }
}

func (a *applier) loadConstraints(ctx context.Context, t *table) error {
	return a.conn.QueryRow(ctx, constraintsQuery, t.OID).Scan(&t.constraints)
}

// newEvictions writes, for each exclusive index, the statement that deletes the row that a change's own would collide with.
func newEvictions(b *binding) (statements []*statement) {
	t := b.table
	for _, index := range t.Exclusive {
		s := &statement{table: t, numbers: map[int]int{}}
		incoming := "SELECT " + join(b.row, ", ", func(v slot) string { return s.value(v) + "::" + t.Typed[v.Name].Type + " AS " + v.quoted })
		computed := "*"
		for name, column := range t.Typed {
			if column.Computed != "" {
				computed += ", (" + column.Computed + ")::" + column.Type + " AS " + postgres.Ident(name)
			}
		}
		conditions := []string{index.Where, "EXISTS (TABLE incoming)", "NOT (" + join(b.match, " AND ", s.equal) + ")"}
		for _, part := range index.Parts {
			ours := "(" + part.Expression + ")"
			theirs := "(SELECT " + ours + " FROM incoming)"
			if part.Collation != "" {
				ours += " COLLATE " + part.Collation
			}
			condition := ours + " " + part.Operator + " " + theirs
			if index.NullsCollide {
				condition += " OR " + ours + " IS NULL AND " + theirs + " IS NULL"
			}
			conditions = append(conditions, condition)
		}
		s.sql = fmt.Sprintf("WITH incoming AS (SELECT * FROM (SELECT %s FROM (%s) r) r WHERE %s) DELETE FROM %s t WHERE (%s)",
			computed, incoming, index.Where, t.only(), strings.Join(conditions, ") AND ("))
		statements = append(statements, s)
	}
	return statements
}
