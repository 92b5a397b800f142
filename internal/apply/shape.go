package apply

import (
	"fmt"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pattern"
)

// shape is all that lines have in common if they differ only in their values.
type shape struct {
	kind
	columns, identity []string
	// binding belongs to the goroutine that applies.
	binding *binding
}

type kind struct {
	action format.Action
	name   pattern.Name
}

// shapes gives equal shapes one address.
type shapes struct {
	last   *shape
	recent map[kind]*shape
	all    map[string]*shape
}

func (s *shapes) of(line *format.Line) *shape {
	k := kind{line.Action, pattern.Name{Schema: line.Schema, Table: line.Table}}
	if s.last == nil || s.last.kind != k {
		s.last = s.recent[k]
	}
	if s.last == nil || !sameNames(s.last.columns, line.Columns) || !sameNames(s.last.identity, line.Identity) {
		s.last = s.intern(&shape{kind: k, columns: names(line.Columns), identity: names(line.Identity)})
	}
	return s.last
}

func (s *shapes) intern(fresh *shape) *shape {
	const most = 20_000
	if s.all == nil || len(s.all) > most {
		s.all, s.recent = map[string]*shape{}, map[kind]*shape{}
	}
	key := fmt.Sprintf("%c %q %q %q", fresh.action, fresh.name, fresh.columns, fresh.identity)
	if s.all[key] == nil {
		s.all[key] = fresh
	}
	s.recent[fresh.kind] = s.all[key]
	return s.all[key]
}

func sameNames(names []string, columns []format.Column) bool {
	if len(names) != len(columns) {
		return false
	}
	for i, name := range names {
		if name != columns[i].Name {
			return false
		}
	}
	return true
}

func names(columns []format.Column) []string {
	names := make([]string, len(columns))
	for i := range columns {
		names[i] = columns[i].Name
	}
	return names
}
