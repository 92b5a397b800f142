package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fleet"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pgoutput"
	"github.com/walpipe/walpipe/internal/postgres"
)

var errNoKey = errors.New("the line does not give the table's key")

// correctOrDefer leaves the whole table to be sent if a migration has renamed it or changed its key since the worker wrote.
func (a *applier) correctOrDefer(ctx context.Context, stamp format.Stamp, name pattern.Name, changes []change) error {
	route, replicated := a.routing.Routes[name]
	replicated = replicated && int(stamp.Migration) >= route.KeySince
	if replicated {
		if _, err := a.conn.Exec(ctx, "SAVEPOINT correction"); err != nil {
			return err
		}
		err := a.correct(ctx, stamp, name, changes)
		if err == nil || !errors.Is(err, errNoKey) && !postgres.IsDataError(err) {
			return cmp.Or(err, a.conn.PgConn().Exec(ctx, "RELEASE correction").Close())
		}
		if _, err := a.conn.Exec(ctx, "ROLLBACK TO correction; RELEASE correction"); err != nil || !route.Writable {
			return err
		}
	}
	_, err := a.conn.Exec(ctx, `INSERT INTO walpipe.stale SELECT schema_name, table_name FROM walpipe.topology
		WHERE writable AND (NOT $1 OR main_oid = $2) AND EXISTS (SELECT FROM walpipe.migration) ON CONFLICT DO NOTHING`, replicated, route.MainOID)
	return err
}

func (a *applier) correct(ctx context.Context, stamp format.Stamp, name pattern.Name, changes []change) error {
	// Without the lock, a key that another session is inserting would be sent as absent, after its insert.
	relation, err := fleet.LockAgainstWrites(ctx, a.conn, name)
	if err != nil {
		return err
	}
	t, err := a.table(ctx, name)
	if err != nil || len(t.Keys) == 0 {
		return cmp.Or(err, errNoKey)
	}
	key := t.keySlots(0)
	names := make([]string, len(key))
	for i, v := range key {
		names[i] = v.Name
	}
	var referenced []int64
	columns, inserted := make([][]string, len(key)), map[int64]bool{}
	for _, c := range changes {
		rows := slices.DeleteFunc([][]value{a.batch.lineValues(c, names, false), a.batch.lineValues(c, names, true)}, func(v []value) bool { return v == nil })
		if len(rows) == 0 {
			return errNoKey
		}
		for _, values := range rows {
			for i, v := range values {
				columns[i] = append(columns[i], string(a.batch.input(key[i].column, v)))
			}
		}
		own, parents := a.batch.keyHashes(t, c)
		referenced = append(referenced, parents...)
		for k := 1; k < len(t.Keys) && c.shape.action == format.Insert; k++ { // children may refer to it by another key
			own = a.batch.appendHash(own, t.Root, t.keyNames(k), c, t.keyNames(k), false)
		}
		for _, hash := range own {
			inserted[hash] = inserted[hash] || c.shape.action == format.Insert
		}
	}
	if _, err := a.conn.Exec(ctx, `UPDATE walpipe.parked SET builds_on = builds_on || array(SELECT DISTINCT position FROM walpipe.parked_key
		WHERE origin = $2 AND position > $3 AND position < $4 AND (key = ANY ($5) OR inserted AND key = ANY ($6))) WHERE id = $1`,
		a.open.parked, stamp.Origin, int64(stamp.Seen), int64(stamp.Position), slices.Collect(maps.Keys(inserted)), referenced); err != nil {
		return err
	}
	if a.open.workers.states[stamp.Origin].fork != "" { // its twin has not seen these writes, and cannot build on them
		clear(inserted)
	}
	if _, err := a.conn.Exec(ctx, `INSERT INTO walpipe.parked_key AS k SELECT $1, key::int8, $2, value::bool FROM jsonb_each_text($3)
		ON CONFLICT (origin, key) DO UPDATE SET position = excluded.position, inserted = excluded.inserted OR k.inserted AND k.position > $4`,
		stamp.Origin, int64(stamp.Position), inserted, int64(stamp.Seen)); err != nil {
		return err
	}
	return a.sendKeys(ctx, t, relation, columns)
}

// sendKeys sends a delete for each of the keys that main lacks, and an insert for each that it has.
func (a *applier) sendKeys(ctx context.Context, t *table, relation pgoutput.Relation, columns [][]string) error {
	key, count := t.keySlots(0), len(columns[0])
	slice := func(v slot) string { return fmt.Sprintf("$1[%d:%d]", v.value*count+1, (v.value+1)*count) }
	keys := fmt.Sprintf("(SELECT DISTINCT %s FROM unnest(%s) k%s)",
		join(key, ", ", func(v slot) string { return v.quoted + "::" + v.Type }), join(key, ", ", slice), columnList(key))
	same := join(key, " AND ", func(v slot) string { return "k." + v.quoted + "::" + v.Type + " " + v.equal + " " + storedValue(v) })

	keyOnly := relation
	keyOnly.Columns = slices.DeleteFunc(slices.Clone(relation.Columns), func(c pgoutput.Column) bool { return !slices.Contains(t.keyNames(0), c.Name) })
	_, err := fleet.SendRecords(ctx, a.conn, format.Delete, keyOnly, keys+" t WHERE NOT EXISTS (SELECT FROM "+t.only()+" k WHERE "+same+")", slices.Concat(columns...))
	if err == nil {
		_, err = fleet.SendRecords(ctx, a.conn, format.Insert, relation, keys+" k JOIN "+t.only()+" t ON "+same, slices.Concat(columns...))
	}
	return err
}
