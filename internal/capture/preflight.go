package capture

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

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
			return nil, slot.CheckValid()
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

// blameSlot replaces the server's error if the slot has been invalidated since findFreeSlot. The server's
// own words for that differ with its version and with the command, and none gives the way out.
func (c *capture) blameSlot(ctx context.Context, err error) error {
	if c.config.Slot == "" || postgres.Code(err) == "" || fault.IsClassified(err) || c.transient(err) {
		return err
	}
	return cmp.Or(c.catalog.use(ctx, func(conn *pgx.Conn) error {
		slot, err := publication.FindSlot(ctx, conn, c.slot)
		if slot == nil {
			return err
		}
		return slot.CheckValid()
	}), err)
}

// preparePublication runs before the slot is created, and before the first line is written.
func (c *capture) preparePublication(ctx context.Context, conn *pgx.Conn, slotExists, standby bool) (err error) {
	if name := c.config.Publication; name != "" {
		c.publications = []string{name}
		if main, err := publication.Load(ctx, conn, name); err == nil && main.Choice.IsMain() {
			c.publications = main.Names()
		}
		if own, err := publication.Load(ctx, conn, c.slot); err == nil && own.Exists {
			c.notebook = own
		}
		var exists bool
		if err := conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)", name).Scan(&exists); err != nil || exists {
			return err
		}
		return fault.Fixf("create it before the slot, check its spelling, or leave out --publication and pgcapture makes one",
			"publication %q does not exist", name)
	}
	if _, err := publication.Sweep(ctx, conn); err != nil {
		return err
	}
	if c.managed, err = publication.Load(ctx, conn, c.slot); err != nil {
		return err
	}
	if slotExists && !c.managed.Exists {
		return c.managed.CheckOlderThanSlot()
	}
	c.publications, c.notebook = c.managed.Names(), c.managed
	if standby && c.managed.Exists && c.choice.Filter.IsZero() && c.choice.Keyless == "" {
		return nil
	}
	if slotExists {
		if c.narrowed, c.widened, err = c.managed.Narrowing(ctx, conn, c.choice); err != nil || len(c.narrowed) > 0 {
			return err // open decides
		}
	}
	err = c.managed.Update(ctx, conn, c.choice)
	// A partition that is made later is published through its parent, even if it is excluded.
	c.catalog.hidden.Exclude = c.managed.Choice.Filter.Exclude
	return err
}
