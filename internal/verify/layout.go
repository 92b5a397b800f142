package verify

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
)

// Layout is the columns of a table that replication carries, and their types with any length.
type Layout struct{ Columns, Types []string }

func readLayout(ctx context.Context, conn *pgx.Conn, name pattern.Name) (l Layout, err error) {
	err = conn.QueryRow(ctx, `SELECT array_agg(attname::text ORDER BY attnum), array_agg(format_type(atttypid, atttypmod) ORDER BY attnum) FROM pg_attribute
		WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''`, postgres.Table(name)).Scan(&l.Columns, &l.Types)
	return l, err
}

// check names the first difference between main's layout and the worker's. The order of columns is none.
func (l Layout) check(ctx context.Context, conn *pgx.Conn, name pattern.Name) error {
	worker, err := readLayout(ctx, conn, name)
	if err != nil {
		return err
	}
	for i, kind := range l.Types {
		if at := slices.Index(worker.Columns, l.Columns[i]); at < 0 {
			return fmt.Errorf("the worker's table has no column %q", l.Columns[i])
		} else if worker.Types[at] != kind {
			return fmt.Errorf("column %q is %s on main and %s on the worker", l.Columns[i], kind, worker.Types[at])
		}
	}
	for _, column := range worker.Columns {
		if !slices.Contains(l.Columns, column) {
			return fmt.Errorf("main's table has no column %q", column)
		}
	}
	return nil
}
