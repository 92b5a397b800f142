package fleet

import (
	"context"
	"maps"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/store"
)

// layouts are the tables' columns as of one migration.
type layouts struct {
	migration int
	columns   map[uint32]map[string]string
}

func readLayouts(ctx context.Context, conn *pgx.Conn) (l layouts, err error) {
	err = conn.QueryRow(ctx, `SELECT (SELECT coalesce(max(id), 0) FROM walpipe.migration), jsonb_object_agg(oid, columns) FROM (
		SELECT c.oid, jsonb_object_agg(attname, concat_ws(' ', attnum, atttypid, atttypmod, (
			SELECT '*' FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND attnum = ANY (conkey))))
		FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
		WHERE relkind = 'r' AND c.oid >= 16384 GROUP BY c.oid) t (oid, columns)`).Scan(&l.migration, &l.columns)
	return l, err
}

// date notes in a route since when a row that a worker wrote under its name means what it means now. It reports whether that is news.
func (l layouts) date(route *store.Route, old store.Route) bool {
	route.Columns, route.ColumnsSince, route.KeySince = map[string]string{}, old.ColumnsSince, old.KeySince
	if route.Writable || len(old.Columns) > 0 { // an offline worker may still hold writes from when it was writable
		maps.Copy(route.Columns, l.columns[route.MainOID])
	}
	if old.MainOID != route.MainOID {
		route.ColumnsSince, route.KeySince = l.migration, l.migration
	}
	for name, was := range old.Columns {
		if is := route.Columns[name]; is != was {
			if route.ColumnsSince = l.migration; strings.HasSuffix(was, "*") || strings.HasSuffix(is, "*") {
				route.KeySince = l.migration
			}
		}
	}
	return !maps.Equal(route.Columns, old.Columns)
}
