package testserver

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// pinTextOutput overrides whatever a database or role has set that changes a row's text.
const pinTextOutput = `
	SET client_encoding = UTF8; SET search_path = pg_catalog;
	SET DateStyle = 'ISO, MDY'; SET IntervalStyle = postgres; SET TimeZone = UTC;
	SET extra_float_digits = 3; SET bytea_output = hex; SET lc_monetary = 'C';
	SET row_security = off;
	BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`

const listTables = `
	SELECT format('%I.%I', n.nspname, c.relname)
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relkind = 'r' AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', 'walpipe')
	ORDER BY n.nspname, c.relname`

// digestRows compares text, because = hides differences such as 1.0 and 1.00.
// A sum needs no sort, and unlike xor does not let duplicates cancel.
const digestRows = `
	SELECT count(*), coalesce(sum(hashtextextended(ROW(r.*)::text COLLATE "C", 0)), 0)::text FROM ONLY %s r`

// Digest returns a line for each table outside the schema walpipe, as of one
// snapshot: its name, its row count and a digest of its rows as a multiset.
func Digest(ctx context.Context, dsn string) (string, error) {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, pinTextOutput); err != nil {
		return "", fmt.Errorf("pin text output: %w", err)
	}
	rows, _ := conn.Query(ctx, listTables) // CollectRows reports the error
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return "", fmt.Errorf("list tables: %w", err)
	}
	var lines strings.Builder
	for _, table := range tables {
		var count int64
		var digest string
		if err := conn.QueryRow(ctx, fmt.Sprintf(digestRows, table)).Scan(&count, &digest); err != nil {
			return "", fmt.Errorf("digest %s: %w", table, err)
		}
		fmt.Fprintf(&lines, "%s rows=%d digest=%s\n", table, count, digest)
	}
	return lines.String(), nil
}
