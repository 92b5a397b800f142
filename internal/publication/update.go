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
	existed := m.Exists
	p, err := m.Align(ctx, conn, false)
	if err != nil {
		return err
	}
	for _, t := range p.MadeFull {
		slog.Info("set REPLICA IDENTITY FULL", "table", t.String())
	}
	if p.Warn(); existed {
		warn("tables added: their changes flow from now on, and they need their existing rows (docs/capture.md, Changing the filter)",
			where(p.Tables, func(t *Table) bool { return t.Treatment > t.WasTreated }))
		warn("tables removed: their changes are no longer captured", where(p.Tables, func(t *Table) bool { return t.Treatment == LeftOut && t.WasTreated != LeftOut }))
	}
	return nil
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
