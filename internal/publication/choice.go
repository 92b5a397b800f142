package publication

import (
	"log/slog"
	"slices"
	"strings"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
)

// MainSlot is the slot and the publication of a main.
const MainSlot = "walpipe"

// Keyless says what to do with a table whose updates and deletes cannot name their row.
type Keyless string

// The values of --keyless. The empty one refuses such a table.
const (
	KeylessFull    Keyless = "full"
	KeylessInserts Keyless = "inserts"
	KeylessSkip    Keyless = "skip"
)

// Choice says which tables to publish: by a filter, or on a main by the topology's rules.
// It is stored in the publication's comment.
type Choice struct {
	Filter  pattern.Filter `json:"filter"`
	Keyless Keyless        `json:"keyless,omitzero"`
	Rules   []Rule         `json:"rules,omitempty"`
}

// Rule is an entry of the topology file.
type Rule struct {
	Match    pattern.Pattern `json:"match"`
	Writable bool            `json:"writable,omitzero"`
	// Nodes are patterns for the workers that get the tables. Nil is all; empty is none, so they are not published.
	Nodes   []string `json:"nodes,omitzero"`
	Keyless Keyless  `json:"keyless,omitzero"`
	// At is where the rule stands in its file.
	At string `json:"-"`
}

// IsMain reports whether the choice is a topology.
func (c Choice) IsMain() bool { return len(c.Rules) > 0 }

// rule returns how a table is published, and false if it is not.
func (c Choice) rule(t *Table) (Rule, bool) {
	names := t.Names()
	// An extension fills its own tables, so they are taken only by name.
	matches := func(p pattern.Pattern) bool {
		return slices.ContainsFunc(names, p.Match) && (!t.OfExtension || !p.TakesWholeSchema())
	}
	for _, rule := range c.Rules {
		if matches(rule.Match) {
			return rule, rule.Nodes == nil || len(rule.Nodes) > 0
		}
	}
	return Rule{Keyless: c.Keyless}, !c.IsMain() && c.Filter.Match(names...) && (!t.OfExtension || slices.ContainsFunc(c.Filter.Include, matches))
}

// CheckPatterns catches a misspelled pattern, which would otherwise take nothing, for ever.
func (c Choice) CheckPatterns(tables []*Table) error {
	rules := slices.Clone(c.Rules)
	for _, p := range c.Filter.Include {
		rules = append(rules, Rule{Match: p})
	}
	for _, p := range c.Filter.Exclude {
		if !slices.ContainsFunc(tables, func(t *Table) bool { return p.Match(t.Name) }) {
			slog.Warn("no table matches an exclusion; patterns fold to lower case outside double quotes", "pattern", p.String())
		}
	}
	for _, rule := range rules {
		if !slices.ContainsFunc(tables, func(t *Table) bool { return rule.Match.Match(t.Name) }) {
			return fault.Fixf(`patterns are schema.table, folded to lower case outside double quotes: 'public."Sales"'`,
				"%sno table matches %s", strings.TrimPrefix(rule.At+": ", ": "), rule.Match)
		}
	}
	return nil
}
