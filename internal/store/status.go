package store

import (
	"cmp"
	"slices"
	"time"

	"github.com/walpipe/walpipe/format"
)

// StatusQuery selects a Status as JSON. Any role may run it.
const StatusQuery = "SELECT walpipe.status()::text"

// Status is what a node knows of itself.
type Status struct {
	Role Role `json:"role"`
	// Now is the database's clock.
	Now time.Time `json:"now,omitzero"`
	// Name is a worker's.
	Name          string `json:"name,omitzero"`
	SchemaVersion int64  `json:"schema_version"`
	// Origins are those that the node applies: for a worker, its main.
	Origins []OriginStatus `json:"origins,omitempty"`
	// Outbox counts the transactions that await delivery, the oldest of which was written at OutboxSince.
	Outbox      int64     `json:"outbox"`
	OutboxSince time.Time `json:"outbox_since,omitzero"`
	// Parked counts, on main, the transactions that wait for a person.
	Parked int64 `json:"parked"`
	// Forked means that main has heard from a copy of this worker, or from an earlier life of it.
	Forked bool `json:"forked"`
}

// OriginStatus is how far a node has applied one origin.
type OriginStatus struct {
	Origin    string     `json:"origin"`
	Position  format.LSN `json:"position"`
	AppliedAt time.Time  `json:"applied_at"`
	// CommittedAt is when that transaction committed at the origin, if it said.
	CommittedAt time.Time `json:"committed_at,omitzero"`
	// Layout is how the origin was split into lanes there.
	Layout format.Layout `json:"layout,omitzero"`
}

// Lanes returns the present lanes of an origin that the node has started, the one furthest behind first, and the names of the others.
func (s Status) Lanes(origin string) (started []OriginStatus, missing []string) {
	byLane, newest := map[string]OriginStatus{}, OriginStatus{}
	for _, o := range s.Origins {
		if whole, lane := format.SplitOrigin(o.Origin); whole == origin {
			if byLane[lane] = o; o.Layout != "" && o.Position > newest.Position {
				newest = o
			}
		}
	}
	for _, lane := range newest.Layout.Lanes() {
		if o, known := byLane[lane]; known {
			started = append(started, o)
		} else {
			missing = append(missing, lane)
		}
	}
	slices.SortStableFunc(started, func(a, b OriginStatus) int { return cmp.Compare(a.Position, b.Position) })
	return started, missing
}

// Beat notes on main where the WAL is now, and forgets the notes that its slot has passed.
const Beat = `DELETE FROM walpipe.beat WHERE position <= (SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = 'walpipe');
	INSERT INTO walpipe.beat VALUES (pg_current_wal_insert_lsn()) ON CONFLICT DO NOTHING`
