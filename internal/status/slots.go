package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
)

// Slot is one of walpipe's slots in the database.
type Slot struct {
	Name     string     `json:"name"`
	Active   bool       `json:"active"`
	Position format.LSN `json:"position"`
	// Retained is the WAL that it keeps, and LagBytes the part of that which no sink has called safe.
	Retained uint64 `json:"retained_bytes"`
	LagBytes uint64 `json:"lag_bytes"`
	// Lag is how long that has been waiting, to the minute. Only a main knows.
	Lag float64 `json:"lag"`
}

func (in *inspector) inspectSlots(ctx context.Context) (err error) {
	if in.walEnd, err = postgres.DecodableEnd(ctx, in.conn); err != nil {
		return err
	}
	names, err := publication.ManagedSlots(ctx, in.conn)
	for _, name := range names {
		if err == nil {
			err = in.inspectSlot(ctx, name)
		}
	}
	if in.Role == store.Main && !slices.Contains(names, publication.MainSlot) {
		in.problem("run `schemactl reconcile`; the workers must then be rebuilt", "main has lost its publication")
	}
	return err
}

func (in *inspector) inspectSlot(ctx context.Context, name string) error {
	found, err := publication.FindSlot(ctx, in.conn, name)
	if err != nil {
		return err
	} else if found == nil {
		in.problem("its sinks will meet a gap (docs/runbook.md); `schemactl cleanup --slot "+name+"` drops what is left", "slot %s is gone", name)
		return nil
	} else if err := found.CheckValid(); err != nil {
		in.fail(err, "")
		return nil
	}
	slot := Slot{Name: name, Active: found.Holder != 0, Position: found.Confirmed, Retained: behind(in.walEnd, found.Restart), LagBytes: behind(in.walEnd, found.Confirmed)}
	if !slot.Active {
		in.problem("start its pgcapture, or drop it with `schemactl cleanup --slot "+name+"`", "nothing reads slot %s, which keeps %s of WAL", name, size(slot.Retained))
	}
	var room *uint64
	if err := in.conn.QueryRow(ctx, "SELECT CASE WHEN safe_wal_size IS NOT NULL THEN greatest(safe_wal_size, 0) END FROM pg_replication_slots WHERE slot_name = $1", name).Scan(&room); err != nil {
		return err
	} else if room != nil && *room < slot.Retained {
		in.problem("get its pipeline moving, or raise max_slot_wal_keep_size", "slot %s will be lost after %s more WAL", name, size(*room))
	}
	if in.Role == store.Main && name == publication.MainSlot {
		var oldest *time.Time
		if err := in.conn.QueryRow(ctx, "SELECT min(at) FROM walpipe.beat WHERE position > $1::text::pg_lsn", found.Confirmed.String()).Scan(&oldest); err != nil {
			return err
		}
		lag := in.age(*cmp.Or(oldest, &in.Now))
		if slot.Lag = lag.Seconds(); lag > in.Hold+in.MaxLag {
			in.problem("natspub is stalled or missing: see its log, and the broker", "slot %s has not been acknowledged for %s", name, lag.Round(time.Second))
		}
	}
	in.Slots = append(in.Slots, slot)
	problems, err := publication.Problems(ctx, in.conn, name)
	for _, problem := range problems {
		in.fail(problem, "")
	}
	return err
}

func behind(end, position format.LSN) uint64 { return uint64(end - min(position, end)) }
