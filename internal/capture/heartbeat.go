package capture

import (
	"time"

	"github.com/walpipe/walpipe/format"
)

// passedCommit notes that all before position has been translated.
func (t *translator) passedCommit(position format.LSN) error {
	if t.until != 0 {
		position = min(position, t.until)
	}
	if t.quietUpTo = max(t.quietUpTo, position); t.done() {
		return errReached
	}
	return t.out.Spill()
}

// passed is passedCommit for a position that the server names between transactions.
// It is the moment for a heartbeat: the slot can only advance to a position that the sink holds.
func (t *translator) passed(position format.LSN) error {
	if t.open != 0 {
		return nil
	}
	if err := t.vouch(position); err != nil {
		return err
	}
	if err := t.passedCommit(position); err != nil {
		return err
	}
	if t.config.Slot == "" {
		t.written.Store(uint64(t.reached()))
	} else if time.Since(t.lastBeat) >= t.config.Heartbeat && t.out.Acknowledged() {
		t.beat()
		t.lastBeat = time.Now()
	}
	return nil
}

// beat brings the sink up to the furthest position passed, if it is not there.
func (t *translator) beat() {
	if t.quietUpTo > t.stamp.Position && t.config.Slot != "" {
		t.heartbeat(t.quietUpTo)
	}
}

func (t *translator) heartbeat(position format.LSN) {
	stamp := t.next(position)
	t.out.Buffer = format.AppendHeartbeat(t.out.Buffer, &stamp, time.Now())
	t.header.Timestamp = t.clock.Timestamp(time.Now())
	t.ended(stamp)
}
