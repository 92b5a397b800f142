package publication

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
)

// CheckServer reports whether the server is a standby.
func CheckServer(ctx context.Context, conn *pgx.Conn) (standby bool, err error) {
	var walLevel string
	err = conn.QueryRow(ctx, "SELECT current_setting('wal_level'), pg_is_in_recovery()").Scan(&walLevel, &standby)
	switch version := postgres.Version(conn.PgConn()); {
	case err != nil:
	case walLevel != "logical":
		err = fault.Fixf("ALTER SYSTEM SET wal_level = logical, or turn on the provider's logical replication, then restart the server",
			"wal_level is %s, and capture needs logical", walLevel)
	case standby && version < 16:
		err = fault.Fixf("connect to the primary", "the server is a standby, which can be captured from PostgreSQL 16 on, and this is %d", version)
	}
	return standby, err
}

// CheckValid fails if the server has given up on the slot.
func (s *Slot) CheckValid() error {
	if s.Invalid == "" {
		return nil
	}
	return fault.Fixf("drop it with `schemactl cleanup --slot "+s.Name+"`, and rebuild its sinks (docs/runbook.md, Gap)",
		"slot %s has been invalidated (%s): its unread changes are lost", s.Name, s.Invalid)
}

// CheckOlderThanSlot is for a slot that exists already.
func (m *Managed) CheckOlderThanSlot() error {
	if m.Exists {
		return nil
	}
	return fault.Fixf("name the publication that it was made with by pgcapture's --publication, or drop the slot with `schemactl cleanup --slot "+m.Slot+"`",
		"slot %s exists but walpipe's publication for it does not, and a slot cannot use a publication younger than its changes", m.Slot)
}

// Explain adds the way out to what the server says about slots and replication connections.
func Explain(err error) error {
	switch postgres.Code(err) {
	case postgres.InsufficientPrivilege:
		return fault.Fix(err, "the role needs ALTER ROLE … REPLICATION (or the provider's replication role), and SELECT for --snapshot (docs/privileges.md)")
	case postgres.LimitExceeded:
		return fault.Fix(err, "raise max_replication_slots, or drop an unused slot with `schemactl cleanup`")
	case postgres.UndefinedObject:
		return fault.Fix(err, "a publication must be older than the slot's changes and must never be dropped; "+
			"drop the slot with `schemactl cleanup`, and rebuild its sinks (docs/runbook.md, Gap)")
	case postgres.InvalidEncoding:
		return fault.Fix(err, "the database holds text that is not valid in its encoding, and a slot cannot pass it; "+
			"mend the value, then start over with a new slot (docs/runbook.md, Gap)")
	}
	return err
}
