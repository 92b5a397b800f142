package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"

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

// hashers hold the SQL that hashes a value, %[1]s, together with its column's number. They spare the row's conversion to text, which
// is most of a scan's cost. A type belongs here only if every difference in a value's text reaches the hash: PostgreSQL's own
// functions fold bigint and timestamp to 32 bits, and take 1.0 for 1.00, -0 for 0, and 'a ' for 'a'. An integer is the 64-bit seed.
var hashers = map[string]string{
	"smallint":          hashInteger,
	"integer":           hashInteger,
	"bigint":            hashInteger,
	"boolean":           "hashint4extended(%[2]d, %[1]s::int)",
	"uuid":              "uuid_hash_extended(%s, %d)",
	"text":              hashText,
	"character varying": hashText,
	"character":         `hashtextextended(textin(bpcharout(%s)) COLLATE "C", %d)`,
}

const (
	hashInteger = "hashint4extended(%[2]d, %[1]s)"
	hashText    = `hashtextextended(%s COLLATE "C", %d)`
)

// hash is the SQL for the 64-bit hash of a row t.
func (l Layout) hash() string {
	var terms, others []string
	for i, kind := range l.Types {
		column := "t." + postgres.Ident(l.Columns[i])
		if kind, _, _ = strings.Cut(kind, "("); hashers[kind] != "" && !strings.HasSuffix(l.Types[i], "[]") {
			terms = append(terms, "coalesce("+fmt.Sprintf(hashers[kind], column, i+1)+", 0)")
		} else {
			others = append(others, column)
		}
	}
	if len(others) > 0 || len(terms) == 0 {
		terms = append(terms, fmt.Sprintf(hashText, "ROW("+strings.Join(others, ", ")+")::text", 0))
	}
	// Hashed once more, so that a sum over rows notices values that have changed rows.
	return fmt.Sprintf(hashInteger, strings.Join(terms, " # "), 0)
}
