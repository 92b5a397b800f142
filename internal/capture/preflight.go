package capture

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

// checkServer reports whether the server is a standby.
func checkServer(ctx context.Context, conn *pgx.Conn) (standby bool, err error) {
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

// findFreeSlot returns the named slot, or nil if it does not exist yet.
func (c *capture) findFreeSlot(ctx context.Context, conn *pgx.Conn) (*publication.Slot, error) {
	// The server takes a moment to notice that a slot's last user has died.
	for deadline := time.Now().Add(3 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		slot, err := publication.FindSlot(ctx, conn, c.slot)
		switch {
		case err != nil:
			return nil, err
		case slot == nil && c.opened:
			return nil, fault.Fixf("it was dropped, or did not survive a failover; a new slot leaves a gap (docs/runbook.md, Gap)",
				"slot %s no longer exists", c.slot)
		case slot == nil:
			return nil, nil
		case slot.Invalid != "":
			return nil, fault.Fixf("drop it with `schemactl cleanup --slot "+c.slot+"`, and rebuild its sinks (docs/runbook.md, Gap)",
				"slot %s has been invalidated (%s): its unread changes are lost", c.slot, slot.Invalid)
		case slot.Holder == 0:
			return slot, nil
		case time.Now().Before(deadline):
		case c.opened:
			return nil, fmt.Errorf("slot %s is in use by server process %d: %w", c.slot, slot.Holder, errStartOver)
		default:
			return nil, fault.RestartAfter(fmt.Errorf("slot %s is busy: server process %d is using it", c.slot, slot.Holder),
				"stop the other reader; if it is gone, the server lets go within a minute, or at pg_terminate_backend")
		}
	}
}

// preparePublication runs before the slot is created, and before the first line is written.
func (c *capture) preparePublication(ctx context.Context, conn *pgx.Conn, slotExists, standby bool) (err error) {
	if name := c.config.Publication; name != "" {
		c.publications = []string{name}
		var exists bool
		if err := conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)", name).Scan(&exists); err != nil || exists {
			return err
		}
		return fault.Fixf("create it before the slot, check its spelling, or leave out --publication and pgcapture makes one",
			"publication %q does not exist", name)
	}
	if err := publication.Sweep(ctx, conn); err != nil {
		return err
	}
	if c.managed, err = publication.Load(ctx, conn, c.slot); err != nil {
		return err
	}
	if slotExists && !c.managed.Exists {
		return fault.Fixf("name the publication that it was made with by --publication, or drop the slot with `schemactl cleanup --slot "+c.slot+"`",
			"slot %s exists but walpipe's publication for it does not, and a slot cannot use a publication younger than its changes", c.slot)
	}
	c.publications = c.managed.Names()
	if standby && c.managed.Exists && c.choice.Filter.IsZero() && c.choice.Keyless == "" {
		return nil
	}
	return c.managed.Update(ctx, conn, c.choice)
}

// explain adds the way out to what the server says about slots and replication connections.
func explain(err error) error {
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
