package apply

import (
	"context"
	"slices"

	"github.com/walpipe/walpipe/format"
)

// path is a way to write changes. All end in the same rows; each takes over where the one before fails.
type path int

const (
	// inStepPath assumes that inserted keys are new and updated ones exist, as on a target that is in step with its source.
	inStepPath path = iota
	// upsertPath writes sets too, but lets any complete row either exist or not.
	upsertPath
	// plainPath is one statement for each change, in order. It defines what the changes mean.
	plainPath
)

// write applies changes inside the open transaction.
func (a *applier) write(ctx context.Context, changes []change, path path) error {
	var tables []*table
	seen := map[*table]bool{}
	for i := range changes {
		if i > 0 && changes[i].shape == changes[i-1].shape {
			continue
		}
		bound, err := a.bind(ctx, changes[i].shape)
		if err != nil {
			return &rowError{changes[i], err}
		}
		if !seen[bound.table] {
			seen[bound.table], tables = true, append(tables, bound.table)
		}
	}
	w := &writer{applier: a, path: path}
	writeRows := w.inOrder
	if path != plainPath && independent(tables) {
		writeRows = w.byTable
	}
	// A TRUNCATE divides the changes; the tables of one are truncated together, as foreign keys demand.
	for len(changes) > 0 {
		truncating := changes[0].shape.action == format.Truncate
		end := slices.IndexFunc(changes, func(c change) bool { return (c.shape.action == format.Truncate) != truncating })
		if end < 0 {
			end = len(changes)
		}
		write := writeRows
		if truncating {
			write = w.truncate
		}
		if err := write(ctx, changes[:end]); err != nil {
			return err
		}
		changes = changes[end:]
	}
	return w.finish(ctx, tables)
}

// independent reports whether the order of changes matters only within each table.
func independent(tables []*table) bool {
	family := map[uint32]int{}
	for _, t := range tables {
		family[t.Root]++
	}
	return !slices.ContainsFunc(tables, func(t *table) bool { return t.Reacts || t.Partitioned && family[t.Root] > 1 })
}
