package outbox

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
)

//go:embed sql/unwritable.sql
var unwritableQuery string

// CheckWritable refuses, on main, a topology with tables that workers could not write safely.
func CheckWritable(ctx context.Context, conn *pgx.Conn) error {
	routes, err := store.Routes(ctx, conn)
	if err != nil {
		return err
	}
	tables, err := publication.Tables(ctx, conn)
	if err != nil {
		return err
	}
	var oids []uint32
	for _, t := range tables {
		if !routes[t.Name].Writable {
			continue
		}
		if oids = append(oids, t.OID); !t.HasPrimaryKey {
			return fault.Fixf("give it one that is not deferrable, such as a bigserial or a uuid", "workers are to write %s, but it has no primary key", t)
		}
	}
	sequences, err := keySequences(ctx, conn, oids)
	var names, columns []string
	for _, s := range sequences {
		if names, columns = append(names, s.Sequence), append(columns, s.Table+"."+s.Column); !s.LargeEnough {
			return fault.Fixf(fmt.Sprintf("in a migration: ALTER TABLE %s ALTER %s TYPE bigint; ALTER SEQUENCE %s AS bigint NO MAXVALUE", s.Table, s.Column, s.Sequence),
				"workers are to write %s, but its key %s is too small to give each its own block of %s", s.Table, s.Column, s.Sequence)
		}
	}
	if err != nil {
		return err
	}
	var problem, fix string
	if err := conn.QueryRow(ctx, unwritableQuery, oids, names, columns).Scan(&problem, &fix); !errors.Is(err, pgx.ErrNoRows) {
		return cmp.Or(err, fault.Fix(errors.New(problem), fix))
	}
	return nil
}
