package publication

import (
	"context"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
)

// Warn names the tables that are chosen and yet not wholly captured.
func (p *Plan) Warn() {
	warn("unlogged tables write no WAL and cannot be captured", p.Unlogged)
	warn("keyless tables: updates and deletes are not captured", where(p.Keyless, func(t *Table) bool { return t.Chosen }))
	warn("keyless tables are not captured", where(p.Keyless, func(t *Table) bool { return !t.Chosen }))
}

func warn(message string, tables []*Table) {
	if len(tables) > 0 {
		slog.Warn(message, "tables", List(tables))
	}
}

// Problems describes how the tables have drifted from the publications. A main's choice may have changed, so it is read again.
func Problems(ctx context.Context, conn *pgx.Conn, slot string) (problems []error, err error) {
	m, err := Load(ctx, conn, slot)
	if err != nil {
		return nil, err
	}
	p, err := m.Plan(ctx, conn, false)
	if err != nil {
		return nil, err
	}
	again := "restart pgcapture"
	if m.Choice.IsMain() {
		again = "run `schemactl reconcile`"
	}
	if missed := where(p.Tables, func(t *Table) bool { return t.Chosen && !t.Partitioned && t.WasTreated == LeftOut }); len(missed) > 0 {
		problems = append(problems, fault.Fixf("create them on the sinks, then "+again+" to add them, with their rows",
			"new tables, or the rows that partitions were attached with, are not captured: %s", List(missed)))
	}
	if broken := where(p.Tables, func(t *Table) bool { return t.WasTreated == Whole && !t.identified }); len(broken) > 0 {
		problems = append(problems, fault.Fixf("give them a primary key, or "+again+" with a choice for keyless tables",
			"published tables have lost their replica identity, so updates and deletes on them fail: %s", List(broken)))
	}
	return problems, nil
}
