package format

import "fmt"

// Stamp places a transaction in the history of its origin.
type Stamp struct {
	// Origin is "name@id": a slot and its cluster. It is empty on lines from other
	// programs. Its key is "source", since wal2json gives "origin" another meaning.
	Origin string `json:"source,omitzero"`
	// Prev is the position before this one: nothing happened between the two.
	Prev LSN `json:"prev,omitzero"`
	// Position covers this transaction and all before it.
	Position LSN      `json:"position,omitzero"`
	Timeline Timeline `json:"timeline,omitzero"`
	// Filter identifies the table filter that the rows passed on their way, if any.
	Filter string `json:"filter,omitzero"`
	// Snapshot marks the transaction that holds all rows that existed at Position.
	Snapshot bool `json:"snapshot,omitzero"`

	// Split marks every lane of an origin that has several.
	Split bool `json:"split,omitzero"`
	// After names the lanes that must have reached Prev first, with spaces between.
	After string `json:"after,omitzero"`
	// Carries does too. This transaction has their rows, so taking it takes them to Position.
	Carries string `json:"carries,omitzero"`
	// In names those that must have reached Position first, such as the one that carries these rows.
	In string `json:"in,omitzero"`
	// By names the columns that chose the rows' partition, with commas between.
	By string `json:"by,omitzero"`
	// Layout is set on a lane's heartbeats, and wherever it may have changed.
	Layout Layout `json:"layout,omitzero"`

	// Batch is set on a worker's transactions, which only main deduplicates. It is the random name
	// of the claim that gave this position, and PrevBatch that of the one that gave Prev.
	Batch     string `json:"batch,omitzero"`
	PrevBatch string `json:"prev_batch,omitzero"`
	// Seen is the last position that main had answered when the worker wrote.
	Seen LSN `json:"seen,omitzero"`
	// Migration counts the migrations that it had run by then.
	Migration uint32 `json:"migration,omitzero"`
}

// Follows is the one rule of every sink. For a sink that holds held, it returns true
// if s is to be taken, false if it is already covered, and a *GapError or
// *ForkError if it cannot follow.
func (s Stamp) Follows(held Stamp) (bool, error) {
	shared := held.Timeline.SharedWith(s.Timeline)
	switch {
	case s.Position <= min(held.Position, shared):
		return false, nil
	case held.Position > shared:
		return false, &ForkError{Held: held, Timeline: s.Timeline, Shared: shared}
	case s.Prev > held.Position:
		return false, &GapError{Held: held, Next: s}
	}
	return true, nil
}

// Ledger holds the stamp of the last transaction that a sink took from each origin.
type Ledger map[string]Stamp

// Admit applies Follows, and records next if it is taken. An unknown origin starts with whatever comes.
func (l Ledger) Admit(next Stamp) (bool, error) {
	if held, known := l.Of(next.Origin); known {
		if take, err := next.Follows(held); !take {
			return false, err
		}
	}
	if next.Origin != "" {
		l[next.Origin] = next
	}
	return true, nil
}

// GapError says that transactions are missing between what a sink holds and its input.
type GapError struct{ Held, Next Stamp }

func (e *GapError) Error() string {
	resumes := "resumes"
	if e.Next.Snapshot {
		resumes = "starts again with a snapshot"
	}
	return fmt.Sprintf("gap in %s: the sink is at %s, the input %s at %s",
		e.Held.Origin, e.Held.Position, resumes, e.Next.Prev)
}

// ForkError says that a sink holds history that its origin no longer has.
type ForkError struct {
	Held Stamp
	// Timeline is the origin's present one, which agrees with the sink's up to Shared.
	Timeline Timeline
	Shared   LSN
}

func (e *ForkError) Error() string {
	return fmt.Sprintf("fork in %s: the sink is at %s on timeline %q, but the origin, on timeline %q, has that history only up to %s",
		e.Held.Origin, e.Held.Position, e.Held.Timeline, e.Timeline, e.Shared)
}
