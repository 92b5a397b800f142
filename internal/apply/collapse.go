package apply

import (
	"encoding/binary"
	"slices"

	"github.com/walpipe/walpipe/format"
)

// outcome is the net effect of a table's changes on one key: at most a delete, and then one write.
type outcome struct {
	key []value
	// row is by column. It is nil if the key ends up absent.
	row    []value
	insert bool
	delete bool
	// existed means that the changes show the row to be there at the start.
	existed bool
	// needsRow means that the first write was an update that is no upsert.
	needsRow bool
}

// collapser folds the changes to one table into an outcome for each key.
type collapser struct {
	batch    *batch
	table    *table
	key      []slot
	outcomes []outcome
	byKey    map[string]int
	arena    []value
	// moves means that a row took another key, which must then be free.
	moves    bool
	probe    []value
	spelling []byte
}

// collapse returns false unless deletes, updates and inserts, as three sets, must end as the plain path would.
// It reuses the memory of the previous call.
func (c *collapser) collapse(b *batch, changes []change) bool {
	first := changes[0].shape.binding
	c.batch, c.table, c.key, c.outcomes, c.arena = b, first.table, first.match, c.outcomes[:0], c.arena[:0]
	c.byKey, c.moves = map[string]int{}, false
	for i := range changes {
		bound := changes[i].shape.binding
		if bound.key == noKey || bound.key != first.key || !c.add(bound, b.valuesOf(&changes[i])) {
			return false
		}
	}
	return true
}

func (c *collapser) add(bound *binding, values []value) bool {
	c.probe = c.probe[:0]
	for _, v := range bound.match {
		c.probe = append(c.probe, values[v.value])
	}
	o, fresh := c.find(c.probe)
	if fresh {
		o.existed, o.needsRow = bound.action != format.Insert, bound.needsRow()
	}
	switch bound.action {
	case format.Delete:
		// Main must see that an inserted key was new.
		checked := !bound.strict || !o.insert
		o.row, o.delete = nil, true
		return checked
	case format.Insert:
		return c.insert(o, bound, values)
	}
	newKey, known := c.keyAfter(bound, values)
	switch {
	case !known:
		return false
	case newKey != nil: // only a complete row can move without the old one
		o.row, o.delete = nil, true
		moved, _ := c.find(newKey)
		c.moves = true
		return bound.upserts() && c.insert(moved, bound, values)
	case o.row == nil && !fresh:
		return false
	}
	c.overlay(o, bound, values)
	return true
}

func (c *collapser) insert(o *outcome, bound *binding, values []value) bool {
	if o.row != nil {
		return false
	}
	o.insert = true
	c.overlay(o, bound, values)
	return true
}

func (c *collapser) overlay(o *outcome, bound *binding, values []value) {
	if o.row == nil {
		o.row = c.allocate(len(c.table.Columns))
	}
	for _, v := range bound.row {
		o.row[v.index] = values[v.value]
	}
}

// keyAfter returns an update's new key, or nil if it keeps its key. That of a generated column is not known.
func (c *collapser) keyAfter(bound *binding, values []value) (key []value, known bool) {
	if slices.Contains(bound.newKey, -1) {
		return nil, false
	}
	if c.batch.moves(bound, values) {
		key = c.allocate(len(bound.match))
		for i, place := range bound.newKey {
			key[i] = values[place]
		}
	}
	return key, true
}

// find returns a key's outcome, which is valid until the next call.
func (c *collapser) find(key []value) (o *outcome, fresh bool) {
	c.spelling = c.spelling[:0]
	for i, v := range key {
		text := c.batch.input(c.key[i].column, v)
		c.spelling = append(binary.AppendUvarint(c.spelling, uint64(len(text))<<1|nullBit(v)), text...)
	}
	at, found := c.byKey[string(c.spelling)]
	if !found {
		at = len(c.outcomes)
		c.byKey[string(c.spelling)], c.outcomes = at, append(c.outcomes, outcome{key: c.allocate(len(key))})
		copy(c.outcomes[at].key, key)
	}
	return &c.outcomes[at], !found
}

func nullBit(v value) uint64 {
	if v.kind == format.Null {
		return 1
	}
	return 0
}

func (c *collapser) allocate(n int) []value {
	start := len(c.arena)
	if cap(c.arena) < start+n {
		start, c.arena = 0, make([]value, 0, 2*cap(c.arena)+n)
	}
	c.arena = c.arena[:start+n]
	clear(c.arena[start:])
	return c.arena[start:]
}
