package publication

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/postgres"
)

// SnapshotState is how far pgcapture has got with a slot's snapshot. It is kept in the second publication's comment.
type SnapshotState string

// The states.
const (
	SnapshotNone SnapshotState = ""
	SnapshotSent SnapshotState = "sent"
	SnapshotHeld SnapshotState = "held by a sink"
)

const snapshotMark = "; its snapshot was "

// Snapshot reads the state.
func (m *Managed) Snapshot(ctx context.Context, conn *pgx.Conn) (SnapshotState, error) {
	var comment string
	err := conn.QueryRow(ctx, "SELECT coalesce(min(obj_description(oid, 'pg_publication')), '') FROM pg_publication WHERE pubname = $1", m.Names()[1]).Scan(&comment)
	_, state, _ := strings.Cut(comment, snapshotMark)
	return SnapshotState(state), err
}

// SetSnapshot is the SQL that stores the state.
func (m *Managed) SetSnapshot(state SnapshotState) string {
	comment := "walpipe: the keyless tables of " + m.Slot
	if state != SnapshotNone {
		comment += snapshotMark + string(state)
	}
	return "COMMENT ON PUBLICATION " + postgres.Ident(m.Names()[1]) + " IS " + postgres.Literal(comment)
}
