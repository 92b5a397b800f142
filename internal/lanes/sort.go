package lanes

import (
	"log/slog"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pattern"
)

// Place is where a line goes.
type Place struct {
	Lane  int
	Reach Reach
	// Rules, on a receipt, are those whose lanes it concerns even if they have no rows.
	Rules []*Rule
}

// Reach is how many lanes must agree on the order of a line's transaction.
type Reach byte

// The reaches.
const (
	// Alone concerns no lane but its own.
	Alone Reach = iota
	// Partitions is a change to more than one key's partition. Its Lane is the first of them.
	Partitions
	// Touched is a receipt, which must commit with the rows that it answers.
	Touched
	// All is main's word on the schema or on all rows, such as a migration or a checksum.
	All
)

// Sorter finds the Place of each line.
type Sorter struct {
	plan   *Plan
	rules  map[pattern.Name]*Rule // nil for the default lane's tables
	warned map[pattern.Name]bool
}

// NewSorter returns a Sorter for one goroutine.
func (p *Plan) NewSorter() *Sorter {
	return &Sorter{p, map[pattern.Name]*Rule{}, map[pattern.Name]bool{}}
}

// Sort takes a row or a logical message.
func (s *Sorter) Sort(line *format.Line) Place {
	if line.Action == format.Message {
		return Place{}
	}
	if line.Schema == format.OwnSchema {
		return s.sortOwn(line)
	}
	name := pattern.Name{Schema: line.Schema, Table: line.Table}
	rule := s.ruleOf(name)
	switch {
	case rule == nil:
		return Place{}
	case rule.Partitions == 1:
		return Place{Lane: rule.First}
	case line.Action == format.Truncate:
		return Place{Lane: rule.First, Reach: Partitions}
	}
	before, after := line.Identity, line.Columns
	if line.Action == format.Insert {
		before = after
	}
	from, found := rule.partition(before, nil)
	if !found && !s.warned[name] {
		s.warned[name] = true
		slog.Warn("a change does not tell its row's partition, so all partitions wait for such changes; the key should be part of the replica identity",
			"table", name.String(), "key", rule.Key)
	}
	if to, _ := rule.partition(after, before); !found || to != from {
		return Place{Lane: rule.First, Reach: Partitions}
	}
	return Place{Lane: rule.First + from}
}

func (s *Sorter) sortOwn(line *format.Line) Place {
	var receipt format.ReceiptReach
	kind, body := find(line.Columns, "kind"), find(line.Columns, "body")
	if line.Table != format.CommandTable || kind == nil || string(kind.Value) != format.ReceiptKind || body == nil || json.Unmarshal(body.Value, &receipt) != nil {
		return Place{Reach: All}
	}
	place := Place{Reach: Touched}
	for _, name := range receipt.Rewritten {
		if rule := s.ruleOf(pattern.Name(name)); rule != nil {
			place.Rules = append(place.Rules, rule)
		}
	}
	return place
}

func (s *Sorter) ruleOf(name pattern.Name) *Rule {
	rule, known := s.rules[name]
	if !known {
		if at := slices.IndexFunc(s.plan.Rules, func(r *Rule) bool { return r.match.Match(name) }); at >= 0 {
			rule = s.plan.Rules[at]
		}
		s.rules[name] = rule
	}
	return rule
}
