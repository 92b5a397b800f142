package publication

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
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

// Align makes the publications match the choice and the tables. If interim, keyless tables are left out and not refused.
func (m *Managed) Align(ctx context.Context, conn *pgx.Conn, interim bool) (*Plan, error) {
	p, err := m.Plan(ctx, conn, interim)
	if err != nil {
		return nil, err
	}
	return p, m.carryOut(ctx, conn, p)
}

// Plan says what Align would do.
func (m *Managed) Plan(ctx context.Context, conn *pgx.Conn, interim bool) (*Plan, error) {
	tables, err := Tables(ctx, conn)
	if err != nil {
		return nil, err
	}
	var published, listed map[uint32]Treatment
	const treatments = `(SELECT jsonb_object_agg(relid, CASE WHEN pubupdate THEN $2::int ELSE $3 END ORDER BY pubupdate) FROM pg_publication p, %s WHERE pubname = ANY ($1))`
	// From PostgreSQL 16 pg_get_publication_tables locks each table, so one VACUUM FULL would hold up the capture of all.
	const leaves = `LATERAL (WITH RECURSIVE tree (relid) AS (SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid
		UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = relid JOIN pg_class c ON c.oid = inhrelid AND relispartition)
		SELECT relid FROM tree JOIN pg_class c ON c.oid = relid WHERE relkind <> 'p') r`
	err = conn.QueryRow(ctx, fmt.Sprintf("SELECT "+treatments+", "+treatments, leaves,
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
