package publication

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
)

// Update is Align for pgcapture's flags. What wanted leaves out stays as it was chosen before, and a main's stays as it is.
func (m *Managed) Update(ctx context.Context, conn *pgx.Conn, wanted Choice) error {
	if m.Choice.IsMain() {
		if wanted.Filter.IsZero() && wanted.Keyless == "" {
			return nil
		}
		return fault.Fixf("change the topology file and reconcile, or use another --slot", "slot %s is a main's, so its tables cannot be chosen by flags", m.Slot)
	}
	before := *m
	if !wanted.Filter.IsZero() {
		m.Choice.Filter = wanted.Filter
	} else if stored := m.Choice.Filter; !stored.IsZero() {
		slog.Info("using the filter that an earlier run gave this slot", "table", fmt.Sprint(stored.Include), "exclude", fmt.Sprint(stored.Exclude))
	}
	// A table that is dropped later must not keep an unchanged pipeline from starting.
	if m.Comment() != m.stored {
		tables, err := Tables(ctx, conn)
		if err := cmp.Or(err, wanted.CheckPatterns(tables)); err != nil {
			return err
		}
	}
	m.Choice.Keyless = cmp.Or(wanted.Keyless, m.Choice.Keyless)
	p, err := m.Plan(ctx, conn, false)
	if err != nil {
		return err
	}
	owed, err := m.noteMembers(ctx, conn, p, before.Choice)
	if err == nil {
		err = m.carryOut(ctx, conn, p)
	}
	if err != nil {
		return err
	}
	for _, t := range p.MadeFull {
		slog.Info("set REPLICA IDENTITY FULL", "table", t.String())
	}
	if p.Warn(); before.Exists {
		warn("tables added: pgcapture writes their existing rows, and then their changes", owed)
		warn("tables added: their changes flow from now on, and they need their existing rows (docs/capture.md, Changing the filter)",
			where(p.Tables, func(t *Table) bool { return t.Treatment > t.WasTreated && !slices.Contains(owed, t) }))
		warn("tables removed: their changes are no longer captured", where(p.Tables, func(t *Table) bool { return t.Treatment == LeftOut && t.WasTreated != LeftOut }))
	}
	return nil
}

// noteMembers has the plan note the tables that leave, and returns those that join and whose rows the slot owes
// its sink: those that it should have captured all along, and after a snapshot, which made the sink a copy, any.
func (m *Managed) noteMembers(ctx context.Context, conn *pgx.Conn, p *Plan, before Choice) ([]*Table, error) {
	slot, err := FindSlot(ctx, conn, m.Slot)
	if slot == nil || !m.Exists {
		return nil, err
	}
	notes, err := m.Notes(ctx, conn)
	if err != nil {
		return nil, err
	}
	stored := m.storeNotes(notes)
	missed := func(t *Table) bool { _, chosen := before.rule(t); return chosen && t.WasTreated == LeftOut }
	owed := where(p.Tables, func(t *Table) bool {
		return t.Treatment > t.WasTreated && (notes.Snapshot != SnapshotNone || missed(t))
	})
	notes.Added = slices.DeleteFunc(notes.Added, func(oid uint32) bool {
		return !slices.ContainsFunc(p.Tables, func(t *Table) bool { return t.OID == oid && t.Treatment != LeftOut })
	})
	if len(owed) > 0 {
		if notes.SentAt != 0 {
			notes.MayHave(notes.Added...)
		}
		if !notes.Owes(slot.Confirmed) {
			notes.Added = nil
		}
		notes.AddedAt, notes.SentAt = 0, 0
	}
	for _, t := range owed {
		notes.Added = append(notes.Added, t.OID)
	}
	for _, t := range p.Tables {
		if t.Treatment != t.WasTreated && (t.WasTreated != LeftOut || t.attached) { // a partition's changes flow from its attaching on
			notes.MayHave(t.OID)
		}
	}
	if m.storeNotes(notes) != stored {
		p.notes = &notes
	}
	return owed, nil
}

// Narrowing returns the tables that Update would stop publishing, and whether it would publish others.
func (m *Managed) Narrowing(ctx context.Context, conn *pgx.Conn, wanted Choice) (removed []*Table, widens bool, err error) {
	if !m.Exists || m.Choice.IsMain() || wanted.Filter.IsZero() && wanted.Keyless == "" {
		return nil, false, nil
	}
	trial := *m
	if trial.Choice.Keyless = cmp.Or(wanted.Keyless, m.Choice.Keyless); !wanted.Filter.IsZero() {
		trial.Choice.Filter = wanted.Filter
	}
	p, err := trial.Plan(ctx, conn, false)
	if err != nil {
		return nil, false, err
	}
	return where(p.Tables, func(t *Table) bool { return t.Treatment < t.WasTreated }),
		slices.ContainsFunc(p.Tables, func(t *Table) bool { return t.Treatment > t.WasTreated }), wanted.CheckPatterns(p.Tables)
}
