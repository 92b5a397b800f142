package publication

import (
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
	m.Exists = true
	return m, nil
}

// Update makes the publications match the tables. What wanted leaves out stays as it was chosen before.
func (m *Managed) Update(ctx context.Context, conn *pgx.Conn, wanted Choice) error {
	tables, err := Tables(ctx, conn)
	if err != nil {
		return err
	}
	previous := m.comment()
	if !wanted.Filter.IsZero() {
		m.Choice.Filter = wanted.Filter
	}
	// A table that is dropped later must not keep an unchanged pipeline from starting.
	if !m.Exists || m.comment() != previous {
		if err := checkPatterns(tables, wanted.Filter); err != nil {
			return err
		}
	}
	if wanted.Keyless != "" {
		m.Choice.Keyless = wanted.Keyless
	}
	p := newPlan(tables, m.Choice)
	if err := p.checkKeyless(); err != nil {
		return err
	}
	before, err := m.published(ctx, conn)
	if err != nil {
		return err
	}
	if err := m.carryOut(ctx, conn, p, previous); err != nil {
		return err
	}
	m.report(tables, p, before)
	m.Exists = true
	return nil
}

func (m *Managed) comment() string {
	stored, _ := json.Marshal(m.Choice) // fails only on invalid UTF-8, which Parse refuses
	return commentPrefix + string(stored)
}

// published maps the OID of each table whose rows are being sent to how they are sent.
func (m *Managed) published(ctx context.Context, conn *pgx.Conn) (map[uint32]treatment, error) {
	rows, _ := conn.Query(ctx, `SELECT t.relid, p.pubupdate FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
		WHERE p.pubname = ANY ($1) ORDER BY p.pubupdate`, m.Names())
	treatments := map[uint32]treatment{}
	var oid uint32
	var updates bool
	_, err := pgx.ForEachRow(rows, []any{&oid, &updates}, func() error {
		if treatments[oid] = insertsOnly; updates {
			treatments[oid] = whole
		}
		return nil
	})
	return treatments, err
}

func (m *Managed) report(tables []*Table, p *plan, before map[uint32]treatment) {
	warn := func(message string, tables []*Table) {
		if len(tables) > 0 {
			slog.Warn(message, "publication", m.Slot, "tables", list(tables))
		}
	}
	warn("unlogged tables write no WAL and cannot be captured", p.unlogged)
	if m.Choice.Keyless == KeylessInserts {
		warn("keyless tables: updates and deletes are not captured", p.keyless)
	} else {
		warn("keyless tables are not captured", p.keyless)
	}
	if m.Exists {
		warn("tables added: their changes flow from now on, and they need their existing rows (docs/capture.md, Changing the filter)",
			where(tables, func(t *Table) bool {
				return p.treatments[t] != leftOut && before[t.OID] != whole && before[t.OID] != p.treatments[t]
			}))
		warn("tables removed: their changes are no longer captured",
			where(tables, func(t *Table) bool { return p.treatments[t] == leftOut && before[t.OID] != leftOut }))
	}
}

// Problems describes how the tables have drifted from the publications since Update.
func (m *Managed) Problems(ctx context.Context, conn *pgx.Conn) (problems []error, err error) {
	tables, err := Tables(ctx, conn)
	if err != nil {
		return nil, err
	}
	published, err := m.published(ctx, conn)
	p := newPlan(tables, m.Choice)
	if missed := where(tables, func(t *Table) bool {
		return published[t.OID] == leftOut && (p.treatments[t] != leftOut || slices.Contains(p.refused, t))
	}); len(missed) > 0 {
		problems = append(problems, fault.Fixf("restart pgcapture to add them; they will then need their existing rows",
			"new tables match the filter but are not captured: %s", list(missed)))
	}
	if broken := where(tables, func(t *Table) bool { return published[t.OID] == whole && !t.identified }); len(broken) > 0 {
		problems = append(problems, fault.Fixf("give them a primary key, or restart pgcapture with --keyless",
			"published tables have lost their replica identity, so updates and deletes on them fail: %s", list(broken)))
	}
	return problems, err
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
