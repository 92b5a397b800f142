package apply

import (
	"context"
	"maps"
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
	w := &writer{applier: a, path: path, written: map[*table]bool{}}
	changes, err := w.takeAsides(ctx, changes)
	if err != nil {
		return err
	}
	// A TRUNCATE or a word from main divides the changes. The tables of one TRUNCATE stay together, as foreign keys demand.
	for len(changes) > 0 {
		first := changes[0].shape
		end := slices.IndexFunc(changes, func(c change) bool { return c.shape != first && !c.shape.runsWith(first) })
		if end < 0 {
			end = len(changes)
		}
		write := w.rows
		if first.control {
			write = w.control
		}
		if err := write(ctx, changes[:end]); err != nil {
			return err
		}
		changes = changes[end:]
	}
	return w.finish(ctx)
}

func (s *shape) runsWith(other *shape) bool {
	if s.control || other.control {
		return s.name == other.name
	}
	return (s.action == format.Truncate) == (other.action == format.Truncate)
}

// rows writes truncates, or changes to rows, but not both.
func (w *writer) rows(ctx context.Context, changes []change) error {
	changes, err := w.routedHere(ctx, changes)
	if err != nil || len(changes) == 0 {
		return err
	}
	for i := range changes {
		if i == 0 || changes[i].shape != changes[i-1].shape {
			bound, err := w.bind(ctx, changes[i].shape)
			if err != nil {
				return &rowError{changes[i], err}
			}
			w.written[bound.table] = true
		}
	}
	switch {
	case changes[0].shape.action == format.Truncate:
		return w.truncate(ctx, changes)
	case w.path != plainPath && independent(slices.Collect(maps.Keys(w.written))):
		return w.aroundPending(ctx, changes, w.byTable)
	}
	return w.aroundPending(ctx, changes, w.inOrder)
}

// independent reports whether the order of changes matters only within each table.
func independent(tables []*table) bool {
	family := map[uint32]int{}
	for _, t := range tables {
		family[t.Root]++
	}
	return !slices.ContainsFunc(tables, func(t *table) bool { return t.Reacts || t.Partitioned && family[t.Root] > 1 })
}
