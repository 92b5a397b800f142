package apply

import (
	"fmt"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/store"
)

// shape is all that lines have in common if they differ only in their values.
type shape struct {
	kind
	columns, identity []string
	// types are the source's names for those of columns, and then of identity.
	types []string
	// control is true of walpipe's shared tables.
	control bool

	// The rest belongs to the goroutine that applies.
	binding   *binding
	routedBy  *outbox.Routing
	elsewhere bool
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
	if s.last == nil || !s.last.fits(line) {
		fresh := &shape{kind: k, control: k.name.Schema == store.Schema && !store.IsLocal(k.name)}
		for _, c := range line.Columns {
			fresh.columns, fresh.types = append(fresh.columns, c.Name), append(fresh.types, c.Type)
		}
		for _, c := range line.Identity {
			fresh.identity, fresh.types = append(fresh.identity, c.Name), append(fresh.types, c.Type)
		}
		s.last = s.intern(fresh)
	}
	return s.last
}

func (s *shapes) intern(fresh *shape) *shape {
	const most = 20_000
	if s.all == nil || len(s.all) > most {
		s.all, s.recent = map[string]*shape{}, map[kind]*shape{}
	}
	key := fmt.Sprintf("%c %q %q %q %q", fresh.action, fresh.name, fresh.columns, fresh.types, fresh.identity)
	if s.all[key] == nil {
		s.all[key] = fresh
	}
	s.recent[fresh.kind] = s.all[key]
	return s.all[key]
}

func (s *shape) fits(line *format.Line) bool {
	if len(s.columns) != len(line.Columns) || len(s.identity) != len(line.Identity) {
		return false
	}
	for i, name := range s.columns {
		if name != line.Columns[i].Name || s.types[i] != line.Columns[i].Type {
			return false
		}
	}
	for i, name := range s.identity {
		if name != line.Identity[i].Name {
			return false
		}
	}
	return true
}
