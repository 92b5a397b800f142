package publication

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// Slot is the state of a replication slot.
type Slot struct {
	Name string
	// Confirmed is where the slot resumes; Restart is the oldest WAL that it keeps.
	Confirmed, Restart format.LSN
	// Holder is the server process that is using the slot, or 0.
	Holder int32
	// Invalid is why the slot can no longer be read, or "".
	Invalid string
}

var slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

// CheckSlotName refuses what PostgreSQL would, before the name is put in a command.
func CheckSlotName(name string) error {
	if !slotName.MatchString(name) {
		return fault.Usage(fmt.Errorf("slot name %.80q: use up to 63 lower-case letters, digits and underscores", name))
	}
	return nil
}

var errForeignSlot = errors.New("is not a pgoutput slot of this database, or is set for two-phase commits")

// FindSlot returns nil if there is no such slot, and an error if it is of no use to walpipe.
func FindSlot(ctx context.Context, conn *pgx.Conn, name string) (*Slot, error) {
	slot := &Slot{Name: name}
	var usable bool
	// The newer columns are read through JSON, since older servers lack them.
	err := conn.QueryRow(ctx, `SELECT coalesce(confirmed_flush_lsn - '0/0', 0)::int8, coalesce(restart_lsn - '0/0', 0)::int8,
			coalesce(active_pid, (SELECT min(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted AND classid = $2 AND objid = hashtext($1)::oid), 0),
			 coalesce(plugin = 'pgoutput' AND database = current_database() AND NOT two_phase, false),
			coalesce(to_jsonb(s) ->> 'invalidation_reason', CASE WHEN wal_status = 'lost' THEN 'wal_removed'
				WHEN to_jsonb(s) ->> 'conflicting' = 'true' THEN 'recovery conflict' END, '')
		FROM pg_replication_slots s WHERE slot_name = $1::text`, name, uint32(store.SlotLocks)).Scan(&slot.Confirmed, &slot.Restart, &slot.Holder, &usable, &slot.Invalid)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, nil
	case err != nil:
		return nil, err
	case !usable:
		return nil, fault.Fix(fmt.Errorf("slot %s %w", name, errForeignSlot), "choose another --slot; pg_replication_slots shows whose this one is")
	}
	return slot, nil
}

// HoldSlot is the SQL by which a session shows as a slot's Holder while it is not streaming from it. It selects whether that worked.
func HoldSlot(name string) string {
	return fmt.Sprintf("SELECT pg_try_advisory_lock(%d, hashtext(%s))", store.SlotLocks, postgres.Literal(name))
}
