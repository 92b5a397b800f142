package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/store"
)

// checkWorkers refuses what a worker may not write, and what it wrote on top of a parked write.
func (a *applier) checkWorkers(ctx context.Context, transactions []pipe.Transaction) error {
	if err := a.loadRouting(ctx); err != nil {
		return err
	}
	var suspect struct {
		changes            []change
		origins            []string
		keys, seen         []int64
		throughForeignKeys []bool
	}
	for i, t := range transactions {
		if t.Stamp.Origin == "" || a.open.verdicts[i] != take {
			continue
		}
		var checked *shape
		for _, c := range a.batch.changes[t.From:t.To] {
			if c.shape.action == format.Message {
				if sql := store.SaveReport(a.batch.field(c, "prefix")); sql != "" {
					a.open.workers.reports = append(a.open.workers.reports, report{sql, t.Stamp.Origin, a.batch.field(c, "content")})
				}
				continue
			}
			if c.shape != checked {
				if err := a.checkRights(ctx, c.shape, t.Stamp); err != nil {
					return &rowError{c, err}
				}
				checked = c.shape
			}
			if t.Stamp.Seen < a.open.workers.states[t.Stamp.Origin].lastParked {
				own, referenced := a.batch.keyHashes(c.shape.binding.table, c)
				for j, key := range slices.Concat(own, referenced) {
					suspect.changes, suspect.origins, suspect.keys = append(suspect.changes, c), append(suspect.origins, t.Stamp.Origin), append(suspect.keys, key)
					suspect.seen, suspect.throughForeignKeys = append(suspect.seen, int64(t.Stamp.Seen)), append(suspect.throughForeignKeys, j >= len(own))
				}
			}
		}
	}
	if len(suspect.keys) == 0 {
		return nil
	}
	var n int
	var position format.LSN
	err := a.conn.QueryRow(ctx, `SELECT n - 1, position FROM unnest($1::text[], $2::int8[], $3::int8[], $4::bool[]) WITH ORDINALITY s (origin, key, seen, referenced, n)
		JOIN walpipe.parked_key USING (origin, key) WHERE position > seen AND (inserted OR NOT referenced) LIMIT 1`,
		suspect.origins, suspect.keys, suspect.seen, suspect.throughForeignKeys).Scan(&n, &position)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	return cmp.Or[error](err, &rowError{suspect.changes[n], fmt.Errorf("it builds on the worker's parked transaction at %s", position)})
}

func (a *applier) checkRights(ctx context.Context, s *shape, stamp format.Stamp) error {
	switch route, node := a.routing.Routes[s.name], nodeOf(stamp.Origin); {
	case !route.Writable || !route.Reaches(node) || s.action == format.Truncate:
		return fmt.Errorf("the topology does not let worker %s do that", node)
	case int(stamp.Migration) < route.ColumnsSince:
		return errors.New("the worker wrote it before a migration that has renamed, retyped or dropped a column of the table, or renamed the table")
	}
	bound, err := a.bind(ctx, s)
	if err == nil && bound.key != 0 && s.action != format.Insert {
		return errors.New("the line does not give the primary key")
	}
	return err
}

// lineValues returns a change's values for the named columns, from its new row or its old one; or nil if one is missing or NULL.
func (b *batch) lineValues(c change, names []string, old bool) []value {
	given, values := c.shape.columns, b.valuesOf(&c)
	if old {
		given, values = c.shape.identity, values[len(given):]
	}
	picked := make([]value, len(names))
	for i, name := range names {
		at := slices.Index(given, name)
		if at < 0 || values[at].kind == format.Null {
			return nil
		}
		picked[i] = values[at]
	}
	return picked
}

// keyHashes returns a number for each primary key that a change touches, and for each row that its new row refers to.
func (b *batch) keyHashes(t *table, c change) (own, referenced []int64) {
	if len(t.Keys) == 0 {
		return nil, nil
	}
	for _, old := range [...]bool{false, true} {
		own = b.appendHash(own, t.Root, t.keyNames(0), c, t.keyNames(0), old)
	}
	for _, key := range t.ForeignKeys {
		if key.IsChild {
			referenced = b.appendHash(referenced, key.ParentRoot, key.names(true), c, key.names(false), false)
		}
	}
	return own, referenced
}

// appendHash names a row of a table by the values that a change has for some columns.
func (b *batch) appendHash(hashes []int64, table uint32, columns []string, c change, givenAs []string, old bool) []int64 {
	values := b.lineValues(c, givenAs, old)
	if values == nil {
		return hashes
	}
	hash := fnv.New64a()
	fmt.Fprintf(hash, "%d %q", table, columns)
	for _, v := range values {
		fmt.Fprintf(hash, " %q", b.text[v.start:v.end])
	}
	return append(hashes, int64(hash.Sum64()))
}
