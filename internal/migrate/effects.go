package migrate

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/store"
)

// tableState changes when this transaction writes to a table, rewrites it or gives it a column.
type tableState struct {
	inserts, rewrites int64 // the second counts updates and deletes
	file              uint32
	columns           int
}

func (s tableState) sameWrites(other tableState) bool {
	return s.inserts == other.inserts && s.rewrites == other.rewrites
}

func readStates(ctx context.Context, conn *pgx.Conn) (map[uint32]tableState, error) {
	rows, _ := conn.Query(ctx, `SELECT oid, pg_stat_get_xact_tuples_inserted(oid),
		pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid), relfilenode, relnatts
		FROM pg_class WHERE relkind = 'r' AND oid >= 16384`)
	states := map[uint32]tableState{}
	var oid uint32
	var s tableState
	_, err := pgx.ForEachRow(rows, []any{&oid, &s.inserts, &s.rewrites, &s.file, &s.columns}, func() error {
		states[oid] = s
		return nil
	})
	return states, err
}

// catalogWrites runs a statement, and then counts this transaction's changes to the catalog.
func catalogWrites(ctx context.Context, conn *pgx.Conn, first string) (string, error) {
	results, err := conn.PgConn().Exec(ctx, first+`; SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_xact_sys_tables
		WHERE schemaname = 'pg_catalog' AND relname !~ '^pg_(statistic|largeobject)'`).ReadAll()
	if err != nil {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}

// fills reads the value of each column that was added, since before, without a rewrite.
func (r *runner) fills(ctx context.Context, before map[uint32]tableState) (fills []store.Fill, err error) {
	for _, t := range r.tables {
		was, is := before[t.OID], r.sent[t.OID]
		if !t.Chosen || t.Partitioned || is.columns <= was.columns || is.file != was.file || !is.sameWrites(was) {
			continue
		}
		rows, _ := r.Conn.Query(ctx, `SELECT nspname, relname, attname, '' FROM pg_attribute
			JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
			WHERE attrelid = $1 AND attnum > $2 AND atthasmissing`, t.OID, was.columns)
		added, err := pgx.CollectRows(rows, pgx.RowToStructByPos[store.Fill])
		if err != nil {
			return nil, err
		}
		for _, fill := range added {
			if fill.Value, err = fill.Read(ctx, r.Conn); err == nil {
				fills = append(fills, fill)
			} else if !errors.Is(err, pgx.ErrNoRows) {
				return nil, err
			}
		}
	}
	return fills, nil
}
