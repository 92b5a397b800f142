// Package verify compares workers with main, by checksums of key ranges that both take at one place in the stream.
package verify

import (
	"context"
	"fmt"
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
	// Column and Type are empty if the table is one range.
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

func (r Ranges) key() string { return r.value("t." + postgres.Ident(r.Column)) }

// rangeOf is the SQL for the number of a key's range, with Bounds as $1.
func (r Ranges) rangeOf(key string) string {
	if len(r.Bounds) == 0 {
		return "cardinality($1::text[])"
	}
	return "width_bucket(" + key + ", (SELECT $1::text[]::" + r.Type + "[]))"
}

// Within is the SQL condition that a row t lies in one of the ranges with these numbers.
func (r Ranges) Within(numbers []int) string {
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

// describe spells a range for people.
func (r Ranges) describe(n int) string {
	switch {
	case len(r.Bounds) == 0:
		return "all rows"
	case n == 0:
		return fmt.Sprintf("%s < %.60s", r.Column, r.Bounds[0])
	case n == len(r.Bounds):
		return fmt.Sprintf("%.60s <= %s", r.Bounds[n-1], r.Column)
	}
	return fmt.Sprintf("%.60s <= %s < %.60s", r.Bounds[n-1], r.Column, r.Bounds[n])
}

// divide picks bounds from a sample, for ranges of some thousand rows.
func divide(ctx context.Context, conn *pgx.Conn, name pattern.Name) (Ranges, error) {
	const rowsInRange, mostRanges, sampledPages = 5000, 1000, 3000
	r := Ranges{Name: name, Bounds: []string{}}
	var pages float64
	err := conn.QueryRow(ctx, `SELECT coalesce(attname, ''), coalesce(format_type(y.oid, -1), ''), coalesce(attcollation <> 0, false),
			pg_relation_size(c.oid) / current_setting('block_size')::int
		FROM pg_class c LEFT JOIN (pg_constraint k JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1] AND attgenerated = ''
			JOIN pg_type y ON y.oid = atttypid AND y.oid < 16384 AND typtype = 'b' AND typarray <> 0) ON conrelid = c.oid AND contype = 'p'
		WHERE c.oid = $1::text::regclass`, postgres.Table(name)).Scan(&r.Column, &r.Type, &r.Collatable, &pages)
	if err != nil || r.Column == "" {
		return r, err
	}
	share := min(sampledPages/max(pages, 1), 1)
	err = conn.QueryRow(ctx, fmt.Sprintf(`SELECT array(SELECT format('%%s', k) FROM (SELECT DISTINCT k FROM (
			SELECT %s AS k, row_number() OVER (ORDER BY %[1]s) AS n, count(*) OVER () AS total FROM ONLY %s t TABLESAMPLE SYSTEM (%g)) s
		WHERE n %% greatest(%d, total / %d) = 0) b ORDER BY b.k)`, r.key(), postgres.Table(name), 100*share, max(int(rowsInRange*share), 1), mostRanges)).Scan(&r.Bounds)
	return r, err
}

// Checksum has the workers take a table's checksums at this place in the stream.
type Checksum struct {
	Run string
	// Only, if set, is the origin of the one worker that is asked.
	Only string `json:",omitzero"`
	Ranges
	// Encoding is main's. Text hashes differently in another.
	Encoding string
}

// Kind implements store.Command.
func (Checksum) Kind() string { return "checksum" }

// sums maps the number of each range that has rows to their count and checksum.
type sums map[int]string

func (s sums) rows(n int) int {
	count, _, _ := strings.Cut(s[n], " ")
	rows, _ := strconv.Atoi(count) // a range without rows has no entry
	return rows
}

func (c Checksum) take(ctx context.Context, conn *pgx.Conn) (result sums, err error) {
	// A sum needs no order, and unlike xor does not let duplicates cancel.
	err = conn.QueryRow(ctx, fmt.Sprintf(`SELECT coalesce(jsonb_object_agg(n, sum), '{}') FROM (
		SELECT %s, count(*) || ' ' || sum(%s) FROM ONLY %s t GROUP BY 1) s (n, sum)`,
		c.rangeOf(c.key()), c.hash(), postgres.Table(c.Name)), pgx.QueryExecModeDescribeExec, c.Bounds).Scan(&result)
	return result, err
}

// scanning lets the planner scan, and group by hashing: it cannot know that there are few ranges.
const scanning = "SET LOCAL enable_seqscan = on; SET LOCAL enable_sort = off; SET LOCAL lock_timeout = 0"
