package store

import (
	"time"

	"github.com/walpipe/walpipe/format"
)

// StatusQuery selects a Status as JSON. Any role may run it.
const StatusQuery = "SELECT walpipe.status()::text"

// Status is what a node knows of itself.
type Status struct {
	Role Role `json:"role"`
	// Name is a worker's.
	Name          string `json:"name,omitzero"`
	SchemaVersion int64  `json:"schema_version"`
	// Origins are those that the node applies: for a worker, its main.
	Origins []OriginStatus `json:"origins"`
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
}
