package apply

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpipe/walpipe/format"
)

// fewChanges are sent faster in the pipeline than by COPY or as sets.
const fewChanges = 8

// byTable is the fast path. Where its assumptions fail, a row count or a unique index says so, and the caller starts over.
func (w *writer) byTable(ctx context.Context, changes []change) error {
	for _, group := range groupByTable(changes) {
		if err := w.writeTable(ctx, group); err != nil {
			return err
		}
	}
	return nil
}

func groupByTable(changes []change) [][]change {
	first := changes[0].shape.binding.table
	if !slices.ContainsFunc(changes, func(c change) bool { return c.shape.binding.table != first }) {
		return [][]change{changes}
	}
	var tables []*table
	counts := map[*table]*int{}
	for _, c := range changes {
		t := c.shape.binding.table
		if counts[t] == nil {
			counts[t], tables = new(int), append(tables, t)
		}
		*counts[t]++
	}
	// Each count becomes the place of its table's next change.
	sorted, groups, start := make([]change, len(changes)), make([][]change, len(tables)), 0
	for i, t := range tables {
		groups[i] = sorted[start : start+*counts[t]]
		*counts[t], start = start, start+*counts[t]
	}
	for _, c := range changes {
		next := counts[c.shape.binding.table]
		sorted[*next] = c
		*next++
	}
	return groups
}

func (w *writer) writeTable(ctx context.Context, changes []change) error {
	first := changes[0].shape
	if len(changes) < fewChanges || first.action == format.Insert && len(first.binding.row) == 0 {
		return w.inOrder(ctx, changes)
	}
	mayCopy := w.path == inStepPath || first.binding.key == noKey
	if mayCopy && first.action == format.Insert && !slices.ContainsFunc(changes, func(c change) bool { return c.shape != first }) {
		return w.insertNew(ctx, changes[0], first.binding.row, len(changes), func(i int) []value { return w.batch.valuesOf(&changes[i]) })
	}
	if w.collapser.collapse(w.batch, changes) && (w.path == inStepPath || !w.collapser.moves) {
		return w.writeOutcomes(ctx, &w.collapser, changes[0])
	}
	return w.inOrder(ctx, changes)
}

// writeOutcomes deletes first and inserts last, so that unique values are freed before they are taken.
func (w *writer) writeOutcomes(ctx context.Context, c *collapser, blame change) error {
	var deleted [][]value
	existing := 0
	for _, o := range c.outcomes {
		if o.delete {
			if deleted = append(deleted, o.key); o.existed {
				existing++
			}
		}
	}
	// A key that is spelled in two ways, such as 1.0 and 1.00, shows here as a row not found.
	if err := w.queueSet(ctx, newSetStatement(c.table, c.table.keySlots(blame.shape.binding.key), nil, nil), deleted, expectation{existing, blame}); err != nil {
		return err
	}
	key := slices.Clone(c.key)
	for i := range key {
		key[i].value = key[i].index
	}
	for _, group := range c.rowsByColumns(false) {
		if err := w.writeRows(ctx, key, group, blame); err != nil {
			return err
		}
	}
	for _, group := range c.rowsByColumns(true) {
		var err error
		if w.path == inStepPath {
			err = w.insertNew(ctx, blame, group.columns, len(group.rows), func(i int) []value { return group.rows[i] })
		} else {
			err = w.writeRows(ctx, key, group, blame)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// insertNew takes rows that are assumed not to be there. COPY waits for the pipeline and then for its own answer,
// which on a distant target costs more than it saves on a few hundred rows.
func (w *writer) insertNew(ctx context.Context, blame change, columns []slot, count int, row func(int) []value) error {
	const near, mostRows = time.Millisecond, 2000
	t := blame.shape.binding.table
	if w.roundTrip < near || count > mostRows {
		return w.copyIn(ctx, t, columns, count, row)
	}
	rows := make([][]value, count)
	for i := range rows {
		rows[i] = row(i)
	}
	s := &statement{table: t, set: true, numbers: map[int]int{}}
	s.sql = s.insert(columns, s.value)
	return w.queue(ctx, expectation{change: blame}, s.sql+" FROM "+s.rows(), w.batch.arrays(s, rows)...)
}

// writeRows updates the rows, and on the upsert path inserts those that it may. Every row must be one or the other.
func (w *writer) writeRows(ctx context.Context, key []slot, group *rowGroup, blame change) error {
	t, mayInsert := w.collapser.table, w.path == upsertPath && group.mayInsert
	var insert []slot
	if mayInsert {
		insert = group.columns
	}
	return w.queueSet(ctx, newSetStatement(t, key, withoutKey(group.columns, key), insert), group.rows, expectation{len(group.rows), blame})
}

// withoutKey leaves out the key, which an update in a set never changes, unless nothing else could be set.
func withoutKey(columns, key []slot) []slot {
	rest := slices.DeleteFunc(slices.Clone(columns), func(v slot) bool {
		return slices.ContainsFunc(key, func(part slot) bool { return part.column == v.column })
	})
	if settable, _ := splitSettable(rest); len(settable) == 0 {
		return columns
	}
	return rest
}

func (w *writer) queueSet(ctx context.Context, s *statement, rows [][]value, expect expectation) error {
	if len(rows) == 0 {
		return nil
	}
	// The best join depends on the size of the set, which a cached plan would not know.
	return errors.Join(
		w.queue(ctx, expectation{change: expect.change}, "SET LOCAL plan_cache_mode = force_custom_plan"),
		w.queue(ctx, expect, s.sql, w.batch.arrays(s, rows)...),
		w.queue(ctx, expectation{change: expect.change}, "SET LOCAL plan_cache_mode = auto"))
}

// arrays returns the arguments of a set statement.
func (b *batch) arrays(s *statement, rows [][]value) []any {
	arguments := make([]any, len(s.parameters))
	for i, parameter := range s.parameters {
		texts := make(pgtype.FlatArray[[]byte], len(rows))
		for j, row := range rows {
			texts[j] = b.input(parameter.column, row[parameter.value])
		}
		arguments[i] = texts
	}
	return arguments
}

// rowGroup is rows that give the same columns.
type rowGroup struct {
	columns []slot
	rows    [][]value
	// mayInsert means that each row is inserted, or complete.
	mayInsert bool
}

func (c *collapser) rowsByColumns(inserts bool) (groups []*rowGroup) {
	byMask, mask := map[string]*rowGroup{}, make([]byte, len(c.table.Columns))
	for _, o := range c.outcomes {
		if o.row == nil || o.insert != inserts {
			continue
		}
		for i, v := range o.row {
			if mask[i] = 0; v.present {
				mask[i] = 1
			}
		}
		group := byMask[string(mask)]
		if group == nil {
			group = &rowGroup{mayInsert: true}
			for i, v := range o.row {
				if v.present {
					group.columns = append(group.columns, slot{column: c.table.Columns[i], value: i})
				}
			}
			byMask[string(mask)], groups = group, append(groups, group)
		}
		group.rows, group.mayInsert = append(group.rows, o.row), group.mayInsert && !o.needsRow
	}
	return groups
}
