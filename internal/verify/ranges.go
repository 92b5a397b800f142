// Package verify compares workers with main, by checksums of key ranges that both take at one place in the stream.
package verify

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
)

// Ranges divides a table by the first column of its key. Range i runs from Bounds[i-1] up to, and without, Bounds[i].
type Ranges struct {
	pattern.Name
	Layout
	// Keyless means that the table has no primary key. The row's hash stands in for it.
	Keyless bool `json:",omitzero"`
	// Column is empty if the table is keyless, or its key cannot be divided.
	Column, Type string
	Collatable   bool
	Bounds       []string
}

// value is the SQL for a key in the ranges' order, which no locale changes.
func (r Ranges) value(sql string) string {
	if r.Collatable {
		return "(" + sql + ")::" + r.Type + ` COLLATE "C"`
	}
	return "(" + sql + ")::" + r.Type
}

func (r Ranges) key() string {
	if r.Keyless {
		return r.hash()
	}
	return r.value("t." + postgres.Ident(r.Column))
}

// rangeOf is the SQL for the number of a key's range, given the SQL for Bounds.
func (r Ranges) rangeOf(key, bounds string) string {
	if len(r.Bounds) == 0 {
		return "cardinality(" + bounds + "::text[])"
	}
	return "width_bucket(" + key + ", (SELECT " + bounds + "::text[]::" + r.Type + "[]))"
}

// scattered reports whether only a scan of the table finds a range's rows, as no index has their order.
func (r Ranges) scattered() bool { return len(r.Bounds) > 0 && (r.Keyless || r.Collatable) }

// within is the SQL condition that a row t lies in one of the ranges with these numbers.
func (r Ranges) within(numbers []int) string {
	if r.scattered() {
		return r.rangeOf(r.key(), arrayOf(r.Bounds, postgres.Literal)) + " = ANY (" + arrayOf(numbers, strconv.Itoa) + ")"
	}
	var spans []string
	for _, n := range numbers {
		span := "true"
		if n > 0 && n <= len(r.Bounds) {
			span = r.key() + " >= " + r.value(postgres.Literal(r.Bounds[n-1]))
		}
		if n >= 0 && n < len(r.Bounds) {
			span += " AND " + r.key() + " < " + r.value(postgres.Literal(r.Bounds[n]))
		}
		spans = append(spans, span)
	}
	return "(" + strings.Join(spans, " OR ") + ")"
}

func arrayOf[T any](values []T, spell func(T) string) string {
	spelled := make([]string, len(values))
	for i, v := range values {
		spelled[i] = spell(v)
	}
	return "ARRAY[" + strings.Join(spelled, ", ") + "]"
}

// describe spells a range for people.
func (r Ranges) describe(n int) string {
	switch {
	case len(r.Bounds) == 0:
		return "all rows"
	case r.Keyless:
		return fmt.Sprintf("the row's hash is in range %d of %d", n+1, len(r.Bounds)+1)
	case n == 0:
		return fmt.Sprintf("%s < %.60s", r.Column, r.Bounds[0])
	case n == len(r.Bounds):
		return fmt.Sprintf("%.60s <= %s", r.Bounds[n-1], r.Column)
	}
	return fmt.Sprintf("%.60s <= %s < %.60s", r.Bounds[n-1], r.Column, r.Bounds[n])
}

// divide picks bounds from a sample, for ranges of some thousand rows.
func divide(ctx context.Context, conn *pgx.Conn, name pattern.Name) (Ranges, error) {
	const rowsInRange, pagesInRange, mostRanges, sampledPages = 5000, 50, 1000, 3000
	r := Ranges{Name: name, Bounds: []string{}}
	var pages float64
	err := conn.QueryRow(ctx, `SELECT coalesce(attname, ''), coalesce(format_type(y.oid, -1), ''), coalesce(attcollation <> 0, false),
			pg_relation_size(c.oid) / current_setting('block_size')::int, NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p')
		FROM pg_class c LEFT JOIN (pg_constraint k JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1] AND attgenerated = ''
			JOIN pg_type y ON y.oid = atttypid AND y.oid < 16384 AND typtype = 'b' AND typarray <> 0) ON conrelid = c.oid AND contype = 'p'
		WHERE c.oid = $1::text::regclass`, postgres.Table(name)).Scan(&r.Column, &r.Type, &r.Collatable, &pages, &r.Keyless)
	if r.Keyless { // hashes are spread evenly
		r.Type = "bigint"
		for i, count := 1, min(int(pages)/pagesInRange, mostRanges); i < count; i++ {
			r.Bounds = append(r.Bounds, strconv.FormatInt(math.MaxInt64/int64(count)*int64(2*i-count), 10))
		}
	}
	if err != nil || r.Column == "" {
		return r, err
	}
	share := min(sampledPages/max(pages, 1), 1)
	err = conn.QueryRow(ctx, fmt.Sprintf(`SELECT array(SELECT format('%%s', k) FROM (SELECT DISTINCT k FROM (
			SELECT %s AS k, row_number() OVER (ORDER BY %[1]s) AS n, count(*) OVER () AS total FROM ONLY %s t TABLESAMPLE SYSTEM (%g)) s
		WHERE n %% greatest(%d, total / %d) = 0) b ORDER BY b.k)`, r.key(), postgres.Table(name), 100*share, max(int(rowsInRange*share), 1), mostRanges)).Scan(&r.Bounds)
	return r, err
}
