package lanes

import (
	"bytes"
	"hash/crc32"
	"log/slog"
	"slices"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pattern"
)

// Place is where a line goes.
type Place struct {
	Lane  int
	Reach Reach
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
	if line.Schema == "walpipe" {
		if kind := find(line.Columns, "kind"); line.Table == "command" && kind != nil && string(kind.Value) == "receipt" {
			return Place{Reach: Touched}
		}
		return Place{Reach: All}
	}
	name := pattern.Name{Schema: line.Schema, Table: line.Table}
	rule, known := s.rules[name]
	if !known {
		if at := slices.IndexFunc(s.plan.Rules, func(r *Rule) bool { return r.match.Match(name) }); at >= 0 {
			rule = s.plan.Rules[at]
		}
		s.rules[name] = rule
	}
	switch {
	case rule == nil:
		return Place{}
	case rule.Partitions == 1:
		return Place{Lane: rule.First}
	case line.Action == format.Truncate:
		return Place{rule.First, Partitions}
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
		return Place{rule.First, Partitions}
	}
	return Place{Lane: rule.First + from}
}

// The hash decides which subject has a key's earlier changes, so it is part of the stored format.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// partition takes from unchanged the columns that row leaves out.
func (r *Rule) partition(row, unchanged []format.Column) (partition int, found bool) {
	var sum uint32
	for _, name := range r.Key {
		column := find(row, name)
		if column == nil {
			column = find(unchanged, name)
		}
		if column == nil {
			return 0, false
		}
		sum = crc32.Update(sum, castagnoli, plainSpelling(column.Value))
	}
	// A CRC is linear, which would give regular keys regular partitions.
	return int(uint64(sum*0x9E3779B1) * uint64(r.Partitions) >> 32), true
}

// plainSpelling keeps together the values that a key takes for equal: 1.50 and 1.5, padded text, and citext in either case.
func plainSpelling(value []byte) []byte {
	if value = bytes.TrimRight(value, " "); bytes.IndexByte(value, '.') >= 0 {
		value = bytes.TrimSuffix(bytes.TrimRight(value, "0"), []byte{'.'})
	}
	if slices.ContainsFunc(value, func(c byte) bool { return 'A' <= c && c <= 'Z' || c >= 0x80 }) {
		return bytes.ToLower(value)
	}
	return value
}

func find(row []format.Column, name string) *format.Column {
	for i := range row {
		if row[i].Name == name {
			return &row[i]
		}
	}
	return nil
}
