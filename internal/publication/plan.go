package publication

import (
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/store"
)

// Treatment is which of a table's changes are published.
type Treatment int

// The treatments.
const (
	LeftOut Treatment = iota
	InsertsOnly
	Whole
	mixed // a partitioned table whose partitions are treated differently
)

// Plan is what a Choice means for the present tables.
type Plan struct {
	// Tables are all of them, with their Rule, Chosen and Treatment set.
	Tables []*Table
	// MadeFull get REPLICA IDENTITY FULL. Keyless ones are treated as their rule says, and Refused ones have no such rule.
	MadeFull, Keyless, Refused, Unlogged []*Table
	// listed are the tables that each publication names.
	listed map[Treatment][]*Table
	// notes, if set, are stored in the transaction that changes the publications.
	notes   *Notes
	interim bool
}

// newPlan, if interim, changes no table: in the middle of a migration, a key may be yet to come.
func newPlan(tables []*Table, choice Choice, interim bool) *Plan {
	p := &Plan{Tables: tables, interim: interim, listed: map[Treatment][]*Table{}}
	// Naming a partitioned table takes in its future partitions, so it is named wherever that is harmless.
	listing := map[*Table]Treatment{}
	for _, t := range tables {
		switch t.Rule, t.Chosen = choice.rule(t); {
		case !t.Chosen:
		case !t.Partitioned:
			t.Treatment = p.treat(t)
			listing[t] = t.Treatment
		case t.byPrimaryKey:
			listing[t] = Whole
		case t.Rule.Keyless == KeylessInserts:
			listing[t] = InsertsOnly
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
		// Partitions are named too, which tells those that were known from those attached since.
		if how := listing[t]; (how == Whole || how == InsertsOnly) && (!t.Partitioned || listing[t.Parent] != how) {
			p.listed[how] = append(p.listed[how], t)
		}
	}
	if choice.IsMain() {
		p.listed[Whole] = append(p.listed[Whole], &Table{Name: store.TopologyTable, owned: true}, &Table{Name: store.MigrationTable, owned: true})
		p.listed[InsertsOnly] = append(p.listed[InsertsOnly], &Table{Name: store.CommandTable, owned: true})
	}
	return p
}

func (p *Plan) treat(t *Table) Treatment {
	// A worker needs every column of each change to a table that it writes, since its own row may differ.
	needsFull := t.Rule.Writable && !t.full || !t.identified && t.Rule.Keyless == KeylessFull
	switch {
	case t.unlogged:
		t.Chosen, p.Unlogged = false, append(p.Unlogged, t)
	case t.identified && !needsFull:
		return Whole
	case needsFull && t.fullWorks && !p.interim:
		p.MadeFull = append(p.MadeFull, t)
		return Whole
	case !needsFull && t.Rule.Keyless == KeylessInserts:
		p.Keyless = append(p.Keyless, t)
		return InsertsOnly
	case !needsFull && t.Rule.Keyless == KeylessSkip:
		t.Chosen, p.Keyless = false, append(p.Keyless, t)
	default:
		p.Refused = append(p.Refused, t)
	}
	return LeftOut
}

func (p *Plan) checkKeyless(choice Choice) error {
	if len(p.Refused) == 0 || p.interim {
		return nil
	}
	how := "--exclude the table, or pass --keyless "
	if choice.IsMain() {
		how = "or give its rule in the topology file keyless: "
	}
	return fault.Fixf("add a primary key, "+how+"full (sets REPLICA IDENTITY FULL; not with virtual generated columns), "+
		"inserts (captures no updates or deletes) or skip",
		"no replica identity, so publishing would make the application's updates and deletes fail: %s", List(p.Refused))
}
