package verify

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/postgres"
)

// Clear has workers delete their rows in some ranges, but for those that await a receipt. Main's rows for them follow.
//
// Where finding those rows takes a scan, writers must not wait for it. So main and the workers first list the versions of
// the rows, at one place in the stream, and the repair concerns only the versions that are still there: a row that has been
// written since has come through the stream.
type Clear struct {
	Ranges
	Numbers []int
	Origins []string
	// List, if set, names the workers' list of versions. Make has them make it, and delete nothing yet.
	List string `json:",omitzero"`
	Make bool   `json:",omitzero"`
	// Values, if set, are rows to insert, column by column. A keyless table's cannot travel as lines: the other workers would have them twice.
	Values [][]*string `json:",omitempty"`
}

// Kind implements store.Command.
func (Clear) Kind() string { return "clear" }

// mostListed bounds the memory for a list. It is also about where sending the rows takes longer than a scan.
const mostListed = 1_000_000

// versions is the query for the versions of the rows in the ranges. A place can be used again, but not by the same transaction.
func (c Clear) versions() string {
	return "SELECT t.ctid || ' ' || t.xmin FROM ONLY " + postgres.Table(c.Name) + " t WHERE " + c.within(c.Numbers)
}

// among is the SQL condition that a row t has one of the versions that a function returns.
func among(function string) string {
	return "(t.ctid, t.xmin::text) IN (SELECT split_part(v, ' ', 1)::tid, split_part(v, ' ', 2) FROM " + function + " listed (v))"
}

// file is the SQL for the table's file. Another file, as after VACUUM FULL, makes a list void.
func (c Clear) file() string {
	return "pg_relation_filenode(" + postgres.Literal(postgres.Table(c.Name)) + ")"
}

// listKey is the SQL for the key of the worker's list in walpipe.checksum.
func (c Clear) listKey() string {
	return fmt.Sprintf("%s || ' ' || %s, %s, %s", postgres.Literal(c.List), c.file(), postgres.Literal(c.Schema), postgres.Literal(c.Table))
}

func (c Clear) whereList() string {
	return " WHERE (run, schema_name, table_name) = (" + c.listKey() + ")"
}

// Obey does a worker's part. Remove deletes the rows t that meet a condition, and insert adds Values.
func (c Clear) Obey(ctx context.Context, conn *pgx.Conn, remove func(condition string) error, insert func() error) error {
	if c.Make { // the worker may have more rows than main, but jsonb has its limits
		_, err := conn.Exec(ctx, fmt.Sprintf(`INSERT INTO walpipe.checksum SELECT %s, jsonb_build_object('Versions', coalesce(jsonb_agg(v), '[]'))
			FROM (%s LIMIT %d) s (v) HAVING count(*) < %[3]d ON CONFLICT DO NOTHING`, c.listKey(), c.versions(), 5*mostListed))
		return err
	}
	if c.List != "" {
		// Without its list the worker cannot tell which rows to replace. The verify that follows says what is left.
		found, err := conn.Exec(ctx, "LOCK ONLY "+postgres.Table(c.Name)+" IN ACCESS SHARE MODE; SELECT FROM walpipe.checksum"+c.whereList())
		if err != nil || found.RowsAffected() == 0 {
			return err
		}
	}
	if c.Values != nil {
		return insert()
	}
	if err := c.forget(ctx, conn); err != nil {
		return err
	}
	if c.List == "" {
		return remove(c.within(c.Numbers))
	}
	if err := remove(among("jsonb_array_elements_text((SELECT result -> 'Versions' FROM walpipe.checksum" + c.whereList() + "))")); err != nil {
		return err
	}
	_, err := conn.Exec(ctx, "UPDATE walpipe.checksum SET result = '{}'"+c.whereList()) // the row stays for the Values that follow
	return err
}

// forget drops what a worker's last run found in the table, since it is being put right.
func (c Clear) forget(ctx context.Context, conn *pgx.Conn) error {
	last, err := LastIntegrity(ctx, conn)
	if err == nil {
		last.Findings = slices.DeleteFunc(last.Findings, func(f Finding) bool { return f.name() == c.Name })
		_, err = conn.Exec(ctx, "UPDATE walpipe.receipt SET integrity = $1", last)
	}
	return err
}
