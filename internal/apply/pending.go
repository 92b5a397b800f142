package apply

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/postgres"
)

// A key is pending on a worker while it has a write in the outbox. Main's changes to it are passed over, so that the
// write is not undone. None needs keeping: the receipt that ends this comes with main's whole row, be it the write's
// own echo or, if it was parked, a correction.

var errOvertaken = errors.New("the application wrote a row while main's version of it was being applied")

// aroundPending writes the changes to keys that are not pending.
func (w *writer) aroundPending(ctx context.Context, changes []change, write func(context.Context, []change) error) error {
	if !slices.ContainsFunc(changes, isRecorded) {
		return write(ctx, changes)
	}
	changes = w.splitMoves(changes)
	pending, err := w.findPending(ctx, changes)
	if err != nil {
		return err
	}
	kept := changes[:0]
	for i, c := range changes {
		if !pending[i] {
			kept = append(kept, c)
		}
	}
	if len(kept) == 0 {
		return nil
	}
	if err := write(ctx, kept); err != nil {
		return err
	}
	// A write that had not committed before is visible now: we have waited for its row.
	if pending, err = w.findPending(ctx, kept); err == nil && len(pending) > 0 {
		return errOvertaken
	}
	return err
}

func isRecorded(c change) bool { return c.shape.binding.table.recorded && c.shape.binding.key != noKey }

// splitMoves returns a copy in which an update that changes its key is a delete and an insert, since either key may be pending.
func (w *writer) splitMoves(changes []change) []change {
	split := make([]change, 0, len(changes))
	for _, c := range changes {
		bound := c.shape.binding
		if !isRecorded(c) || bound.action != format.Update || !bound.complete || !w.batch.moves(bound, w.batch.valuesOf(&c)) {
			split = append(split, c)
			continue
		}
		if bound.halves == nil {
			deletion, insertion := *bound, *bound
			deletion.action, insertion.action, insertion.match = format.Delete, format.Insert, slices.Clone(bound.match)
			for i := range insertion.match {
				insertion.match[i].value = bound.newKey[i]
			}
			for _, half := range []*binding{&deletion, &insertion} {
				s := *c.shape
				s.action, s.binding, half.statements = half.action, half, nil
				bound.halves = append(bound.halves, &s)
			}
		}
		for _, c.shape = range bound.halves {
			split = append(split, c)
		}
	}
	return split
}

// findPending returns the indexes of the changes whose key is pending.
func (w *writer) findPending(ctx context.Context, changes []change) (map[int]bool, error) {
	byTable := map[uint32][]int{}
	for i, c := range changes {
		if oid := c.shape.binding.table.OID; isRecorded(c) {
			byTable[oid] = append(byTable[oid], i)
		}
	}
	if err := w.flush(ctx); err != nil {
		return nil, err
	}
	var written []uint32
	if err := w.conn.QueryRow(ctx, "SELECT array(SELECT r FROM unnest($1::oid[]) r WHERE EXISTS (SELECT FROM walpipe.outbox WHERE relation = r OFFSET 0))",
		slices.Collect(maps.Keys(byTable))).Scan(&written); err != nil || len(written) == 0 {
		return nil, err
	}
	pending := map[int]bool{}
	var queries pgx.Batch
	for _, oid := range written {
		indexes := byTable[oid]
		first, keys := changes[indexes[0]].shape.binding, make([][]value, len(indexes))
		for i, at := range indexes {
			for _, v := range changes[at].shape.binding.match {
				keys[i] = append(keys[i], w.batch.valuesOf(&changes[at])[v.value])
			}
		}
		s := &statement{table: first.table, set: true, numbers: map[int]int{}}
		condition := outbox.IsPending(first.table.OID, "ROW("+join(first.table.keySlots(first.key), ", ", s.value)+")::text")
		queries.Queue("SELECT n - 1 FROM "+s.rows()+" WHERE "+condition, w.batch.arrays(s, keys)...).Query(func(rows pgx.Rows) error {
			var n int
			_, err := pgx.ForEachRow(rows, []any{&n}, func() error { pending[indexes[n]] = true; return nil })
			return err
		})
	}
	return pending, w.conn.SendBatch(ctx, &queries).Close()
}

// deleteAroundPending deletes the rows t that meet a condition, but for those whose key is pending.
func (w *writer) deleteAroundPending(ctx context.Context, blame change, t *table, condition string) error {
	if t.recorded && len(t.Keys) > 0 {
		// A writer that waited for one of these rows would find it gone, though it is about to be put back.
		if err := w.lockBetweenWriters(ctx, blame, t.only()+" IN EXCLUSIVE MODE"); err != nil {
			return err
		}
		condition += " AND NOT " + outbox.IsPending(t.OID, "ROW("+join(t.keySlots(0), ", ", storedValue)+")::text")
	}
	return w.queue(ctx, expectation{change: blame}, "DELETE FROM "+t.only()+" t WHERE "+condition)
}

// lockBetweenWriters takes a table lock without queueing the applications behind one open transaction. A small source transaction
// has a lock_timeout, and is tried again whole. A large one cannot be, so it tries here, and gives up in case it is the one in the way.
func (w *writer) lockBetweenWriters(ctx context.Context, blame change, what string) error {
	return w.queue(ctx, expectation{change: blame}, "DO "+postgres.Literal(`DECLARE before text := current_setting('lock_timeout'); BEGIN
		FOR tries_left IN REVERSE CASE before WHEN '0' THEN 30 ELSE 0 END .. 0 LOOP BEGIN
			SET LOCAL lock_timeout = '300ms'; LOCK `+what+`; PERFORM set_config('lock_timeout', before, true); RETURN;
		EXCEPTION WHEN lock_not_available THEN
			IF tries_left = 0 THEN RAISE; END IF;
			PERFORM pg_sleep(0.5);
		END; END LOOP; END`))
}
