package apply

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/store"
)

// binding is a shape fitted to the target's table.
type binding struct {
	table  *table
	action format.Action
	// row is what is written, in the table's order.
	row []slot
	// match finds the old row: by the table's key with this index, or, if key is noKey, by comparing all that the line gives.
	match []slot
	key   int
	// newKey says which of an update's values are its key afterwards; -1 if the line does not tell.
	newKey []int
	// complete means that row has every column, so it can stand in for the old row.
	complete bool

	// strict is main's way: an insert must be new, and an update must find its row.
	strict bool

	// statements are the plain path's, the change's own last. halves are a move's delete and insert.
	statements []*statement
	halves     []*shape
}

const noKey = -1

// slot says which of a change's values goes with a column.
type slot struct {
	*column
	value int
	equal string
}

func (a *applier) bind(ctx context.Context, s *shape) (*binding, error) {
	if s.binding != nil && !s.binding.table.forgotten {
		return s.binding, nil
	}
	t, err := a.table(ctx, s.name)
	if err != nil {
		return nil, err
	}
	columns, err := t.place(s.columns, 0)
	if err != nil {
		return nil, err
	}
	identity, err := t.place(s.identity, len(s.columns))
	if err != nil {
		return nil, err
	}
	if a.node.Role == store.Worker && !a.config.NoPosition {
		if err := t.checkSameColumns(s); err != nil {
			return nil, err
		}
	}
	b := &binding{table: t, action: s.action, key: noKey, complete: true, strict: a.node.Role == store.Main}
	writable := 0
	for _, c := range t.Columns {
		// A column that an update leaves out is unchanged, so the old row's value is the new one.
		value, given := columns[c.Number]
		if !given && s.action == format.Update {
			value, given = identity[c.Number]
		}
		if !c.Generated {
			if writable++; given {
				b.row = append(b.row, slot{column: c, value: value})
			}
		}
	}
	b.complete = len(b.row) == writable
	switch s.action {
	case format.Insert:
		b.findKey(columns)
	case format.Update, format.Delete:
		if b.findKey(identity); b.key == noKey {
			b.matchAll(identity)
		}
		for _, part := range b.match {
			b.newKey = append(b.newKey, b.valueOf(part.column))
		}
		if len(b.match) == 0 && writable > 0 {
			return nil, errors.New(`"identity" has no column that could find the row`)
		}
	}
	s.binding = b
	return b, nil
}

// place maps the number of each named column to the index of its value.
func (t *table) place(names []string, first int) (map[int]int, error) {
	places := make(map[int]int, len(names))
	for i, name := range names {
		c := t.byName[name]
		if c == nil {
			return nil, fmt.Errorf("the target's table has no column %q", name)
		}
		if _, twice := places[c.Number]; twice {
			return nil, fmt.Errorf("the line names column %q twice", name)
		}
		places[c.Number] = first + i
	}
	return places, nil
}

func (b *binding) findKey(given map[int]int) {
	for i := range b.table.Keys {
		key, whole := b.table.keySlots(i), true
		for j := range key {
			value, ok := given[key[j].Number]
			key[j].value, whole = value, whole && ok
		}
		if whole {
			b.key, b.match = i, key
			return
		}
	}
}

func (b *binding) matchAll(given map[int]int) {
	for _, c := range b.table.Columns {
		if value, ok := given[c.Number]; ok && !c.Generated {
			b.match = append(b.match, slot{c, value, c.Equal})
		}
	}
}

// valueOf returns the index of the value that is written to a column, or -1.
func (b *binding) valueOf(c *column) int {
	if at, found := slices.BinarySearchFunc(b.row, c.index, func(v slot, index int) int { return v.index - index }); found {
		return b.row[at].value
	}
	return -1
}

// upserts reports whether the change writes its row whether or not an old one exists.
func (b *binding) upserts() bool {
	return b.key != noKey && !b.strict && (b.action == format.Insert || b.action == format.Update && b.complete)
}

// needsRow reports whether finding no old row is an error. A deleted key that is absent is as it should be.
func (b *binding) needsRow() bool {
	return b.action == format.Update && !b.upserts() || b.action == format.Delete && b.key == noKey
}

// moves reports whether an update is known to change its key.
func (b *batch) moves(bound *binding, values []value) bool {
	if slices.Contains(bound.newKey, -1) {
		return false
	}
	for i, old := range bound.match {
		if !bytes.Equal(b.input(old.column, values[old.value]), b.input(old.column, values[bound.newKey[i]])) {
			return true
		}
	}
	return false
}
