package apply

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/postgres"
)

func (k *foreignKey) names(ofParent bool) []string {
	names := make([]string, len(k.Parts))
	for i, part := range k.Parts {
		if names[i] = part.Child; ofParent {
			names[i] = part.Parent
		}
	}
	return names
}

// suspects are the values of one foreign key that may have lost, or never had, their parent.
type suspects struct {
	key    *foreignKey
	tuples map[string][]string
}

// checkForeignKeys does what replica mode leaves out. Values that fail in one piece of a large transaction are looked at again in the next.
func (a *applier) checkForeignKeys(ctx context.Context, changes []change, last bool) error {
	const mostSuspects = 200_000
	all := map[uint32]*suspects{}
	for oid, s := range a.open.orphans {
		all[oid] = &suspects{s.key, maps.Clone(s.tuples)}
	}
	for _, c := range changes {
		if c.shape.binding != nil {
			for _, key := range c.shape.binding.table.ForeignKeys {
				a.batch.suspect(all, key, c)
			}
		}
	}
	for _, s := range all {
		if err := s.dropInnocent(ctx, a.conn); err != nil {
			return err
		}
		for _, tuple := range s.tuples {
			if last || len(s.tuples) > mostSuspects {
				return violation{fmt.Errorf("foreign key %s of %s would be broken: no row of %s has (%s)=(%.200s)", s.key.Name,
					strings.TrimPrefix(s.key.Child, "ONLY "), strings.TrimPrefix(s.key.Parent, "ONLY "), strings.Join(s.key.names(true), ", "), strings.Join(tuple, ", "))}
			}
		}
	}
	a.open.orphans = all
	return nil
}

// violation is a transaction's own fault, though no one row's.
type violation struct{ error }

func (b *batch) suspect(all map[uint32]*suspects, key *foreignKey, c change) {
	for _, side := range [...]struct{ applies, ofParent bool }{{key.IsChild, false}, {key.IsParent, true}} {
		if !side.applies {
			continue
		}
		// A child's new reference needs its parent. A parent's old key must have no children left.
		names := key.names(side.ofParent)
		tuple := b.inputs(c, names, side.ofParent)
		if tuple == nil { // an unchanged value counts too: the worker's row overwrites main's, which may differ from its old one
			continue
		}
		if all[key.OID] == nil {
			all[key.OID] = &suspects{key, map[string][]string{}}
		}
		all[key.OID].tuples[strings.Join(tuple, "\x00")] = tuple
	}
}

// inputs is lineValues as the server reads them.
func (b *batch) inputs(c change, names []string, old bool) (texts []string) {
	for i, v := range b.lineValues(c, names, old) {
		texts = append(texts, string(b.input(c.shape.binding.table.byName[names[i]], v)))
	}
	return texts
}

// dropInnocent keeps the values that have children and no parent. It locks the parents, as PostgreSQL's own check does.
func (s *suspects) dropInnocent(ctx context.Context, conn *pgx.Conn) error {
	if len(s.tuples) == 0 {
		return nil
	}
	tuples := slices.Collect(maps.Values(s.tuples))
	var arrays, names, parent, child []string
	var arguments []any
	for i, part := range s.key.Parts {
		column := make([]string, len(tuples))
		for j, tuple := range tuples {
			column[j] = tuple[i]
		}
		value := fmt.Sprintf("s.c%d::%s %s", i, part.Type, part.Operator)
		arrays, names, arguments = append(arrays, fmt.Sprintf("$%d::text[]", i+1)), append(names, fmt.Sprint("c", i)), append(arguments, column)
		parent, child = append(parent, value+" p."+postgres.Ident(part.Parent)), append(child, value+" c."+postgres.Ident(part.Child))
	}
	rows, _ := conn.Query(ctx, fmt.Sprintf(`SELECT n - 1 FROM unnest(%s) WITH ORDINALITY s (%s, n)
		WHERE CASE WHEN EXISTS (SELECT FROM %s p WHERE %s FOR KEY SHARE) THEN false ELSE EXISTS (SELECT FROM %s c WHERE %s OFFSET 0) END`,
		strings.Join(arrays, ", "), strings.Join(names, ", "), s.key.Parent, strings.Join(parent, " AND "), s.key.Child, strings.Join(child, " AND ")), arguments...)
	clear(s.tuples)
	var n int
	_, err := pgx.ForEachRow(rows, []any{&n}, func() error { s.tuples[strings.Join(tuples[n], "\x00")] = tuples[n]; return nil })
	return err
}
