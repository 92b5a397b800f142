package publication

import (
	"slices"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
)

// Keyless says what to do with a table whose updates and deletes cannot name their row.
type Keyless string

// The values of --keyless. The empty one refuses such a table.
const (
	KeylessFull    Keyless = "full"
	KeylessInserts Keyless = "inserts"
	KeylessSkip    Keyless = "skip"
)

// Choice says which tables to publish. It is stored in the publication's comment.
type Choice struct {
	Filter  pattern.Filter `json:"filter"`
	Keyless Keyless        `json:"keyless,omitzero"`
}

type treatment int

const (
	leftOut treatment = iota
	whole
	insertsOnly
	mixed // a partitioned table whose partitions are treated differently
)

// plan is what a Choice means for the present tables.
type plan struct {
	// listed are the tables that each publication names.
	listed map[treatment][]*Table
	// treatments is by table that holds rows.
	treatments map[*Table]treatment

	makeFull, keyless, refused, unlogged []*Table
}

func (c Choice) takes(t *Table) bool {
	// An extension fills its own tables, so they are taken only by name.
	return c.Filter.Match(t.Names()...) && (!t.ofExtension || len(c.Filter.Include) > 0)
}

func newPlan(tables []*Table, choice Choice) *plan {
	p := &plan{listed: map[treatment][]*Table{}, treatments: map[*Table]treatment{}}
	for _, t := range tables {
		if !t.Partitioned && choice.takes(t) {
			p.treatments[t] = p.treat(t, choice.Keyless)
		}
	}
	// Naming a partitioned table takes in its future partitions, so it is named wherever that is harmless.
	listing := map[*Table]treatment{}
	for _, t := range tables {
		switch {
		case !t.Partitioned:
			listing[t] = p.treatments[t]
		case !choice.takes(t):
		case t.byPrimaryKey:
			listing[t] = whole
		case choice.Keyless == KeylessInserts:
			listing[t] = insertsOnly
		}
	}
	for _, t := range tables {
		for above := t.Parent; above != nil && !t.Partitioned; above = above.Parent {
			if listing[above] != listing[t] {
				listing[above] = mixed
			}
		}
	}
	for _, t := range tables {
		if how := listing[t]; (how == whole || how == insertsOnly) && listing[t.Parent] != how {
			p.listed[how] = append(p.listed[how], t)
		}
	}
	return p
}

func (p *plan) treat(t *Table, keyless Keyless) treatment {
	switch {
	case t.unlogged:
		p.unlogged = append(p.unlogged, t)
	case t.identified:
		return whole
	case keyless == KeylessFull && t.fullWorks:
		p.makeFull = append(p.makeFull, t)
		return whole
	case keyless == KeylessInserts:
		p.keyless = append(p.keyless, t)
		return insertsOnly
	case keyless == KeylessSkip:
		p.keyless = append(p.keyless, t)
	default:
		p.refused = append(p.refused, t)
	}
	return leftOut
}

func (p *plan) checkKeyless() error {
	if len(p.refused) == 0 {
		return nil
	}
	return fault.Fixf("add a primary key, --exclude the table, or pass --keyless full (sets REPLICA IDENTITY FULL; "+
		"not with virtual generated columns), --keyless inserts (captures no updates or deletes) or --keyless skip",
		"no replica identity, so publishing would make the application's updates and deletes fail: %s", list(p.refused))
}

// checkPatterns catches a misspelled pattern, which would otherwise capture nothing, for ever.
func checkPatterns(tables []*Table, filter pattern.Filter) error {
	for _, p := range filter.Include {
		if !slices.ContainsFunc(tables, func(t *Table) bool { return p.Match(t.Name) }) {
			return fault.Fixf(`patterns are schema.table, folded to lower case outside double quotes: 'public."Sales"'`,
				"no table matches %s", p)
		}
	}
	return nil
}
