package publication

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// Notes are what pgcapture remembers of a slot between runs. They are kept in the second publication's comment.
type Notes struct {
	Snapshot SnapshotState `json:"-"`
	// Added are tables that joined the publication after the slot began. Their rows are written at AddedAt, or 0 if not yet.
	// SentAt is the first position at which a sink may have got them.
	Added   []uint32   `json:"added,omitempty"`
	AddedAt format.LSN `json:"added_at,omitzero"`
	SentAt  format.LSN `json:"sent_at,omitzero"`
	// Had are tables of which a sink may have earlier rows, which theirs must replace.
	Had []uint32 `json:"had,omitempty"`

	// Started is the start of the last run of the server from which a sink has been fed, in microseconds since 2000.
	Started int64 `json:"started,omitzero"`
	// Dumped is the position of the last `schemactl snapshot`, at which a sink may stand without having been fed.
	Dumped format.LSN `json:"dumped,omitzero"`
	// Lost is a position that a sink holds and this server does not, from LostFrom on.
	Lost     format.LSN `json:"lost,omitzero"`
	LostFrom format.LSN `json:"lost_from,omitzero"`
}

// SnapshotState is how far pgcapture has got with a slot's snapshot.
type SnapshotState string

// The states.
const (
	SnapshotNone SnapshotState = ""
	SnapshotSent SnapshotState = "sent"
	SnapshotHeld SnapshotState = "held by a sink"
)

const notesMark, snapshotMark = "; notes ", "; its snapshot was "

// Owes reports whether a sink at this position lacks the rows of the added tables.
func (n Notes) Owes(position format.LSN) bool {
	return len(n.Added) > 0 && (n.AddedAt == 0 || position < n.AddedAt)
}

// Notes reads them.
func (m *Managed) Notes(ctx context.Context, conn *pgx.Conn) (n Notes, err error) {
	var comment string
	err = conn.QueryRow(ctx, "SELECT coalesce(min(obj_description(oid, 'pg_publication')), '') FROM pg_publication WHERE pubname = $1", m.Names()[1]).Scan(&comment)
	comment, state, _ := strings.Cut(comment, snapshotMark)
	if _, stored, found := strings.Cut(comment, notesMark); found {
		if err := json.Unmarshal([]byte(stored), &n); err != nil {
			return n, fmt.Errorf("read the comment on publication %s: %w", m.Names()[1], err)
		}
	}
	n.Snapshot = SnapshotState(state)
	return n, err
}

// MayHave adds tables to Had.
func (n *Notes) MayHave(tables ...uint32) {
	n.Had = slices.Compact(slices.Sorted(slices.Values(slices.Concat(n.Had, tables))))
}

// Amend stores what change makes of the notes, if that is anything else. It waits for no standby.
func (m *Managed) Amend(ctx context.Context, conn *pgx.Conn, change func(*Notes)) error {
	return postgres.Atomically(ctx, conn, func() error {
		if _, err := conn.Exec(ctx, "SELECT pg_advisory_xact_lock($1, 0), set_config('synchronous_commit', 'local', true)", store.SlotLocks); err != nil {
			return err
		}
		n, err := m.Notes(ctx, conn)
		before := m.storeNotes(n)
		if change(&n); err == nil && m.storeNotes(n) != before {
			_, err = conn.Exec(ctx, m.storeNotes(n))
		}
		return err
	})
}

func (m *Managed) storeNotes(n Notes) (sql string) {
	stored, _ := json.Marshal(n) // numbers cannot fail
	comment := "walpipe: the keyless tables of " + m.Slot + notesMark + string(stored)
	if n.Snapshot != SnapshotNone {
		comment += snapshotMark + string(n.Snapshot)
	}
	return "COMMENT ON PUBLICATION " + postgres.Ident(m.Names()[1]) + " IS " + postgres.Literal(comment)
}
