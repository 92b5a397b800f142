package fleet

import (
	"context"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pgoutput"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// Resend puts a table's whole contents in the stream, inside the caller's transaction. Writers
// wait until that ends, which is what makes the contents exact at its place in the stream.
func Resend(ctx context.Context, conn *pgx.Conn, name pattern.Name) (rows int64, err error) {
	relation, err := LockAgainstWrites(ctx, conn, name)
	if err == nil {
		err = store.Send(ctx, conn, store.Changes{Action: string(format.Truncate), Relation: relation})
	}
	if err == nil {
		rows, err = SendRecords(ctx, conn, format.Insert, relation, "ONLY "+postgres.Table(name)+" t", nil)
	}
	if err != nil {
		return 0, fmt.Errorf("send the rows of %s: %w", name, err)
	}
	return rows, nil
}

// LockAgainstWrites describes a table, which then stays as it is until the transaction ends.
func LockAgainstWrites(ctx context.Context, conn *pgx.Conn, name pattern.Name) (pgoutput.Relation, error) {
	relation := pgoutput.Relation{Schema: name.Schema, Table: name.Table}
	// The first lock keeps no writer waiting, and is given the time that it takes autovacuum to make way.
	if _, err := conn.Exec(ctx, fmt.Sprintf(`SELECT set_config('walpipe.lock_timeout', current_setting('lock_timeout'), true); SET LOCAL lock_timeout = '3s';
		LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE; SELECT set_config('lock_timeout', current_setting('walpipe.lock_timeout'), true);
		LOCK ONLY %[1]s IN SHARE MODE`, postgres.Table(name))); err != nil {
		return relation, err
	}
	rows, _ := conn.Query(ctx, `SELECT attname, false, atttypid, atttypmod FROM pg_attribute
		WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum`, postgres.Table(name))
	var err error
	relation.Columns, err = pgx.CollectRows(rows, pgx.RowToStructByPos[pgoutput.Column])
	return relation, err
}

// SendRecords sends a line for each row t of a FROM clause, which may use the arguments as the array $1.
func SendRecords(ctx context.Context, conn *pgx.Conn, action format.Action, relation pgoutput.Relation, from string, arguments []string) (rows int64, err error) {
	columns := make([]string, len(relation.Columns))
	for i, c := range relation.Columns {
		columns[i] = "t." + postgres.Ident(c.Name)
	}
	body, err := json.Marshal(store.Changes{Action: string(action), Relation: relation})
	if err == nil {
		err = conn.QueryRow(ctx, "SELECT walpipe.send_records($1, $2, $3)",
			string(body), "SELECT ROW("+strings.Join(columns, ", ")+")::text FROM "+from, arguments).Scan(&rows)
	}
	return rows, err
}

// Briefly runs work in a transaction that does not keep the application queued behind a lock
// that it is itself waiting for: it lets go, and tries again.
func Briefly(ctx context.Context, conn *pgx.Conn, work func() error) error {
	lockNotTaken := func(err error) bool { return postgres.Transient(err) && !conn.IsClosed() }
	return fault.Retry(ctx, lockNotTaken, func() error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL lock_timeout = '2s'"}, func(pgx.Tx) error { return work() })
	})
}
