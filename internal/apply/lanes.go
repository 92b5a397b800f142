package apply

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pipe"
)

// relatedOrigins lists the positions that judging the transactions needs, beyond their own.
func relatedOrigins(origins []string, transactions []pipe.Transaction) []string {
	related := map[string]bool{}
	for _, origin := range origins {
		if _, lane := format.SplitOrigin(origin); lane != format.DefaultLane {
			related[format.LaneOrigin(origin, format.EveryLane)] = true
		}
	}
	for i := range transactions {
		stamp := &transactions[i].Stamp
		for _, w := range stamp.Waits() {
			related[w.Origin], related[format.LaneOrigin(w.Origin, format.EveryLane)] = true, true
		}
		for _, origin := range newLanes(stamp) {
			related[origin] = true
		}
	}
	return slices.Collect(maps.Keys(related))
}

// newLanes lists the origins of the lanes that begin where the default lane's layout changes.
func newLanes(stamp *format.Stamp) (origins []string) {
	if stamp.After == "" || stamp.Origin != format.LaneOrigin(stamp.Origin, format.DefaultLane) {
		return nil
	}
	former := strings.Fields(stamp.After)
	for _, lane := range stamp.Layout.Lanes() {
		if !slices.Contains(former, lane) {
			origins = append(origins, format.LaneOrigin(stamp.Origin, lane))
		}
	}
	return origins
}

// joinLanes keeps a transaction behind the lanes that it waits for, and moves on those whose rows it has.
func (tx *targetTransaction) joinLanes(stamp *format.Stamp, acceptFilter bool) error {
	for _, w := range stamp.Waits() {
		held, known := tx.ledger.Of(w.Origin)
		// In one stream, what a lane had before came first, unless the reader began after it.
		if excused := !known && w.Position < stamp.Position && format.SameStream(stamp.Origin, w.Origin); held.Position < w.Position && !excused {
			return fault.RestartAfter(fmt.Errorf("position %s of %s must wait until %s is at %s, and that is at %s", stamp.Position, stamp.Origin, w.Origin, w.Position, held.Position),
				"apply that lane's lines, and then these again; natssub --alone reads one stream without the others")
		}
	}
	for lane := range strings.FieldsSeq(stamp.Carries) {
		origin := format.LaneOrigin(stamp.Origin, lane)
		held, known := tx.ledger[origin]
		if known && (held.Filter != stamp.Filter && !acceptFilter || held.Position >= stamp.Position) {
			return fault.Fixf("give the readers of all streams the same --table, --exclude and --from; or give each --alone, and --exclude the others' tables",
				"position %s of %s has the rows of %s too, whose reader has another filter, or began later", stamp.Position, stamp.Origin, origin)
		}
		tx.advance(&format.Stamp{Origin: origin, Position: stamp.Position, Timeline: stamp.Timeline, Filter: stamp.Filter, Split: true})
	}
	for _, origin := range newLanes(stamp) {
		if _, known := tx.ledger.Of(origin); !known { // from here on, its start is a gap if it is missed
			tx.opened = append(tx.opened, format.Stamp{Origin: origin, Position: stamp.Prev, Timeline: stamp.Timeline, Filter: stamp.Filter})
		}
	}
	return nil
}
