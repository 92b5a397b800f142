package format

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A lane is a part of an origin's rows with a chain of positions of its own. Its origin is
// "name@id/lane", and its name starts with "STREAM/" unless it shares the default lane's stream.
const (
	// DefaultLane has the rows that no other lane takes, under the origin's own name.
	DefaultLane = "default"
	// EveryLane names the position at which a sink starts each lane that it has taken nothing of.
	EveryLane = "*"
)

// SplitOrigin returns the origin that a lane is part of, and the lane's name.
func SplitOrigin(origin string) (whole, lane string) {
	if at := strings.IndexByte(origin, '@'); at >= 0 {
		if id, lane, split := strings.Cut(origin[at:], "/"); split {
			return origin[:at+len(id)], lane
		}
	}
	return origin, DefaultLane
}

// LaneOrigin returns the origin of a lane, given that of any lane beside it.
func LaneOrigin(origin, lane string) string {
	if origin, _ = SplitOrigin(origin); lane == DefaultLane {
		return origin
	}
	return origin + "/" + lane
}

// LaneStream returns the stream of a lane, or "" if that is the default lane's.
func LaneStream(lane string) string {
	return lane[:max(strings.IndexByte(lane, '/'), 0)]
}

// Of returns how far the sink is in an origin.
func (l Ledger) Of(origin string) (Stamp, bool) {
	held, known := l[origin]
	if known {
		return held, true
	}
	if whole, lane := SplitOrigin(origin); lane != DefaultLane {
		held, known = l[LaneOrigin(whole, EveryLane)]
		held.Origin = origin
	}
	return held, known
}

// Wait is a position that a sink must hold in another lane before it takes a transaction.
type Wait struct {
	Origin   string
	Position LSN
}

// Waits lists what After, Carries and In ask for.
func (s *Stamp) Waits() (waits []Wait) {
	if !s.HasWaits() {
		return nil
	}
	for lane := range strings.FieldsSeq(s.After + " " + s.Carries) {
		waits = append(waits, Wait{LaneOrigin(s.Origin, lane), s.Prev})
	}
	for lane := range strings.FieldsSeq(s.In) {
		waits = append(waits, Wait{LaneOrigin(s.Origin, lane), s.Position})
	}
	return waits
}

// HasWaits reports whether the transaction depends on another lane.
func (s *Stamp) HasWaits() bool { return s.After != "" || s.Carries != "" || s.In != "" }

// SameStream reports whether two lanes, given by their origins, are in one stream.
func SameStream(origin, other string) bool {
	_, here := SplitOrigin(origin)
	_, there := SplitOrigin(other)
	return LaneStream(here) == LaneStream(there)
}

// DropOtherStreams makes the stamp say nothing of the lanes in other streams.
func (s *Stamp) DropOtherStreams() {
	for _, lanes := range []*string{&s.After, &s.Carries, &s.In, (*string)(&s.Layout)} {
		*lanes = strings.Join(slices.DeleteFunc(strings.Fields(*lanes), func(lane string) bool { return !SameStream(s.Origin, LaneOrigin(s.Origin, lane)) }), " ")
	}
}

// Layout says how an origin is split: a fingerprint of the rules, and "name:partitions" for each, with spaces between.
type Layout string

// MaxPartitions is the most that one rule may have.
const MaxPartitions = 64

// Lanes lists the names, the default lane first, and then each rule's partitions in order.
func (l Layout) Lanes() []string {
	lanes := []string{DefaultLane}
	for rule := range strings.FieldsSeq(string(l)) {
		name, count, _ := strings.Cut(rule, ":")
		n, _ := strconv.Atoi(count) // the fingerprint has none
		if n == 1 {
			lanes = append(lanes, name)
			continue
		}
		for i := range min(n, MaxPartitions) {
			lanes = append(lanes, fmt.Sprint(name, "-", i))
		}
	}
	return lanes
}
