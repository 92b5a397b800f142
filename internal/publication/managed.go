package publication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
)

// commentPrefix marks a publication as walpipe's. Its Choice follows, as JSON.
const commentPrefix = "walpipe v1 "

// Managed is the pair of publications that walpipe keeps for one slot: one for all
// changes, and one for the inserts of keyless tables. Both exist from the start,
// because a slot cannot read changes that are older than a publication it names.
type Managed struct {
	Slot   string
	Choice Choice
	Exists bool
	stored string // the comment
}

// Names returns the two publications' names.
func (m *Managed) Names() []string {
	const suffix, longestName = "_inserts", 63
	stem := m.Slot
	if len(stem+suffix) > longestName {
		stem = fmt.Sprintf("%.46s_%08x", stem, crc32.ChecksumIEEE([]byte(stem)))
	}
	return []string{m.Slot, stem + suffix}
}

// ErrNotOurs means that a publication with the slot's name was made by somebody else.
var ErrNotOurs = errors.New("was not made by walpipe")

// Load reads what is stored for a slot.
func Load(ctx context.Context, conn *pgx.Conn, slot string) (*Managed, error) {
	m := &Managed{Slot: slot}
	var comment string
	err := conn.QueryRow(ctx, `SELECT coalesce(obj_description(oid, 'pg_publication'), '') FROM pg_publication WHERE pubname = $1`, slot).Scan(&comment)
	if errors.Is(err, pgx.ErrNoRows) {
		return m, nil
	} else if err != nil {
		return nil, err
	}
	stored, ours := strings.CutPrefix(comment, commentPrefix)
	if !ours || json.Unmarshal([]byte(stored), &m.Choice) != nil {
		return nil, fault.Fix(fmt.Errorf("publication %s %w", slot, ErrNotOurs),
			"pass --publication "+slot+" to use it as it is, or choose another --slot")
	}
	m.Exists, m.stored = true, comment
	return m, nil
}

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

// Align makes the publications match the choice and the tables. If interim, keyless tables are left out and not refused.
func (m *Managed) Align(ctx context.Context, conn *pgx.Conn, interim bool) (*Plan, error) {
	p, err := m.Plan(ctx, conn, interim)
	if err == nil && !interim {
		err = p.checkKeyless(m.Choice)
	}
	if err == nil {
		err = m.carryOut(ctx, conn, p)
	}
	if err == nil {
		m.Exists, m.stored = true, m.Comment()
	}
	return p, err
}

// Plan says what Align would do.
func (m *Managed) Plan(ctx context.Context, conn *pgx.Conn, interim bool) (*Plan, error) {
	tables, err := Tables(ctx, conn)
	if err != nil {
		return nil, err
	}
	var published, listed map[uint32]Treatment
	const treatments = `(SELECT jsonb_object_agg(relid, CASE WHEN pubupdate THEN $2::int ELSE $3 END ORDER BY pubupdate) FROM pg_publication p, %s WHERE pubname = ANY ($1))`
	err = conn.QueryRow(ctx, fmt.Sprintf("SELECT "+treatments+", "+treatments, "pg_get_publication_tables(pubname::text)",
		"LATERAL (SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid) r (relid)"), m.Names(), Whole, InsertsOnly).Scan(&published, &listed)
	for _, t := range tables {
		if t.WasTreated = published[t.OID]; t.attached {
			t.WasTreated = listed[t.OID]
		}
	}
	return newPlan(tables, m.Choice, interim), err
}

// Comment is how the choice is stored.
func (m *Managed) Comment() string {
	stored, _ := json.Marshal(m.Choice) // fails only on invalid UTF-8, which Parse refuses
	return commentPrefix + string(stored)
}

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
		problems = append(problems, fault.Fixf("create them on the sinks, then "+again+" to add them",
			"new tables, or the rows that partitions were attached with, are not captured: %s", List(missed)))
	}
	if broken := where(p.Tables, func(t *Table) bool { return t.WasTreated == Whole && !t.identified }); len(broken) > 0 {
		problems = append(problems, fault.Fixf("give them a primary key, or "+again+" with a choice for keyless tables",
			"published tables have lost their replica identity, so updates and deletes on them fail: %s", List(broken)))
	}
	return problems, nil
}

func where(tables []*Table, keep func(*Table) bool) []*Table {
	return slices.DeleteFunc(slices.Clone(tables), func(t *Table) bool { return !keep(t) })
}

// Drop removes the publications.
func (m *Managed) Drop(ctx context.Context, conn *pgx.Conn) error {
	names := m.Names()
	_, err := conn.Exec(ctx, "DROP PUBLICATION IF EXISTS "+postgres.Ident(names[0])+", "+postgres.Ident(names[1]))
	return err
}

// Option spells publications for pgoutput's option publication_names.
func Option(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = postgres.Ident(name)
	}
	return strings.Join(quoted, ",")
}
