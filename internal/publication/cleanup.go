package publication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
)

// Cleanup drops a slot and the publications that walpipe made for it, and says so on out.
// Without a name it takes the database's only such slot, if no change would be lost.
func Cleanup(ctx context.Context, conn *pgx.Conn, name string, out io.Writer) error {
	swept, err := Sweep(ctx, conn)
	if err != nil || name == "" && swept > 0 { // then that is what was meant
		return err
	}
	if name == "" {
		if name, err = onlyDrainedSlot(ctx, conn); err != nil || name == "" {
			return err
		}
	}
	slot, err := FindSlot(ctx, conn, name)
	if err != nil {
		return err
	}
	managed, err := Load(ctx, conn, name)
	if err != nil && !errors.Is(err, ErrNotOurs) {
		return err
	}
	hasPublication := managed != nil && managed.Exists
	switch {
	case slot == nil && !hasPublication:
		_, err = fmt.Fprintf(out, "nothing to drop: there is no slot %s\n", name)
		return err
	case slot != nil && slot.Holder != 0:
		return fault.Fixf("stop its pgcapture first", "slot %s is in use by server process %d", name, slot.Holder)
	case slot != nil:
		if _, err := conn.Exec(ctx, "SELECT pg_drop_replication_slot($1)", name); err != nil {
			return fmt.Errorf("drop slot %s: %w", name, err)
		}
		if _, err := fmt.Fprintf(out, "dropped slot %s\n", name); err != nil || !hasPublication {
			return err
		}
	}
	if err := managed.Drop(ctx, conn); err != nil {
		return fmt.Errorf("drop publication %s: %w", name, err)
	}
	_, err = fmt.Fprintf(out, "dropped publications %s\n", strings.Join(managed.Names(), " and "))
	return err
}

func onlyDrainedSlot(ctx context.Context, conn *pgx.Conn) (string, error) {
	names, err := ManagedSlots(ctx, conn)
	if err != nil || len(names) == 0 {
		return "", err
	}
	if len(names) > 1 {
		return "", fault.Fixf("name one with --slot", "walpipe has several slots here: %s", strings.Join(names, ", "))
	}
	name := names[0]
	if m, err := Load(ctx, conn, name); err != nil || m.Choice.IsMain() {
		return "", cmp.Or(err, fault.Fixf("pass --slot "+name+" to drop it all the same", "slot %s feeds this main's workers", name))
	}
	if slot, err := FindSlot(ctx, conn, name); err != nil || slot == nil || slot.Holder != 0 || slot.Invalid != "" {
		return name, err
	}
	var unread bool
	err = conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_logical_slot_peek_binary_changes($1, NULL, 1000, 'proto_version', '1', 'publication_names', $2)
		WHERE get_byte(data, 0) NOT IN (ascii('B'), ascii('C')))`, name, Option((&Managed{Slot: name}).Names())).Scan(&unread)
	if err == nil && unread {
		err = fault.Fixf("pass --slot "+name+" to drop it all the same", "slot %s holds changes that no sink has called safe", name)
	}
	return name, err
}

// DropLeftovers drops what walpipe made and can never use again: publications whose slot is gone, and slots that
// the server has invalidated. It returns what it dropped, or with dryRun would drop.
func DropLeftovers(ctx context.Context, conn *pgx.Conn, dryRun bool) (dropped []string, err error) {
	names, err := ManagedSlots(ctx, conn)
	if err == nil && !dryRun {
		_, err = Sweep(ctx, conn)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		slot, err := FindSlot(ctx, conn, name)
		if err != nil && !errors.Is(err, errForeignSlot) {
			return nil, err
		} else if err != nil || name == MainSlot || slot != nil && slot.Invalid == "" {
			continue
		}
		if dropped = append(dropped, "drop publication "+name+", which no slot can read"); slot != nil {
			dropped = append(dropped, "drop the invalidated slot "+name)
		}
		if !dryRun {
			if err := Cleanup(ctx, conn, name, io.Discard); err != nil {
				return nil, err
			}
		}
	}
	return dropped, nil
}

// ManagedSlots names the slots that walpipe has made publications for.
func ManagedSlots(ctx context.Context, conn *pgx.Conn) ([]string, error) {
	rows, _ := conn.Query(ctx, `SELECT pubname FROM pg_publication
		WHERE starts_with(obj_description(oid, 'pg_publication'), $1) AND NOT starts_with(pubname, $2) ORDER BY 1`, commentPrefix, TemporaryPrefix)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
