package capture

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pgoutput"
	"github.com/walpipe/walpipe/internal/pipe"
)

// translator turns pgoutput's messages into lines, and keeps the chain of positions whole.
type translator struct {
	config  *Config
	out     *pipe.Output
	catalog *catalog
	vouch   func(format.LSN) error
	until   format.LSN

	// stamp is that of the last transaction written; before the first, it only has the position to start from.
	stamp format.Stamp
	// written is that position, or with nobody to acknowledge it the furthest one passed, for other goroutines.
	written atomic.Uint64
	// quietUpTo is how far the WAL is known to hold nothing more for us.
	quietUpTo format.LSN
	lastBeat  time.Time

	message pgoutput.Message
	tables  map[uint32]*table
	// withheld tables' changes are left out, since their rows are yet to be written.
	withheld []uint32
	// open is the position of the transaction that the server is sending, or 0. It is written from its first change on.
	open      format.LSN
	clock     format.Clock
	header    format.Header
	rowHeader format.Header

	commands

	withXID, withTimestamp, withLSN bool
}

func newTranslator(config *Config, out *pipe.Output, catalog *catalog) *translator {
	return &translator{
		config: config, out: out, catalog: catalog, tables: map[uint32]*table{}, lastBeat: time.Now(),
		withXID: config.includes("xids"), withTimestamp: config.includes("timestamp"), withLSN: config.includes("lsn"),
	}
}

func (t *translator) connected(origin string, timeline format.Timeline, vouch func(format.LSN) error) {
	if t.stamp.Timeline != timeline {
		t.quietUpTo = 0
	}
	t.stamp.Origin, t.stamp.Timeline, t.vouch, t.open = origin, timeline, vouch, 0
}

// reached is where reading resumes.
func (t *translator) reached() format.LSN { return max(t.stamp.Position, t.quietUpTo) }

func (t *translator) done() bool { return t.until != 0 && t.reached() >= t.until }

func (t *translator) translate(ctx context.Context, lsn format.LSN, data []byte) error {
	m := &t.message
	if err := m.Decode(data); err != nil {
		return err
	}
	switch m.Kind {
	case pgoutput.Begin:
		// A position covers the commits that start before it, so this is the first that covers this one.
		t.open, t.inStep = m.LSN+1, false
		t.setHeader(m.XID, m.Time, m.LSN)
		return t.admit(t.open)
	case pgoutput.Commit:
		t.header.NextLSN = m.EndLSN
		t.commit()
		return t.passedCommit(m.EndLSN)
	case pgoutput.Insert, pgoutput.Update, pgoutput.Delete:
		if table := t.tables[m.OID]; table != nil && table.commands && m.Kind == pgoutput.Insert && t.open != 0 {
			return t.command(ctx, m.OID, lsn)
		}
		return t.change(m.OID, format.Action(m.Kind), lsn)
	case pgoutput.Truncate:
		for _, oid := range m.Truncated {
			if err := t.change(oid, format.Truncate, lsn); err != nil {
				return err
			}
		}
	case pgoutput.Logical:
		return t.logicalMessage()
	case pgoutput.Describe:
		table, err := t.catalog.compile(ctx, m.Relation, t.config)
		if err == nil && table.commands && !t.onMain { // it may have become one since the start
			t.onMain, err = t.catalog.publishesMain(ctx, t.publication)
			table.commands, table.local = t.onMain, !t.onMain
		}
		if err == nil && slices.Contains(t.withheld, m.Relation.OID) {
			table.local = true
		}
		t.tables[m.Relation.OID] = table
		return err
	case pgoutput.Type:
		t.catalog.noteType(m.OID, m.TypeName)
	}
	return nil
}

func (t *translator) setHeader(xid uint32, committed time.Time, lsn format.LSN) {
	t.header = format.Header{XID: xid, Timestamp: t.clock.Timestamp(committed), LSN: lsn}
	if t.withXID {
		t.rowHeader.XID = xid
	}
	if t.withTimestamp {
		t.rowHeader.Timestamp = t.header.Timestamp
	}
}

// admit decides whether a transaction at position may be written.
func (t *translator) admit(position format.LSN) error {
	if position <= t.stamp.Position {
		return fmt.Errorf("the server sent position %s after %s", position, t.stamp.Position)
	}
	if t.until != 0 && position > t.until {
		return errReached
	}
	return t.vouch(position)
}

func (t *translator) next(position format.LSN) format.Stamp {
	return format.Stamp{Origin: t.stamp.Origin, Prev: t.stamp.Position, Position: position, Timeline: t.stamp.Timeline}
}

// begin writes the B line if it is still due, and returns the header of a line at lsn.
func (t *translator) begin(lsn format.LSN) *format.Header {
	if !t.out.InTransaction() {
		stamp := t.next(t.open)
		t.out.Buffer = format.AppendBegin(t.out.Buffer, &t.header, &stamp)
		t.out.Began()
	}
	if t.withLSN {
		t.rowHeader.LSN = lsn
	}
	return &t.rowHeader
}

func (t *translator) commit() {
	if t.out.InTransaction() {
		t.out.Buffer = format.AppendCommit(t.out.Buffer, &t.header, t.open)
		t.ended(t.next(t.open))
	}
	t.open = 0
}

func (t *translator) startAt(position format.LSN) {
	t.stamp.Position = position
	t.written.Store(uint64(position))
}

func (t *translator) ended(stamp format.Stamp) {
	t.stamp = stamp
	t.out.Ended(&t.stamp, t.header.Timestamp)
	t.written.Store(uint64(stamp.Position))
}

func (t *translator) change(oid uint32, action format.Action, lsn format.LSN) error {
	table, m := t.tables[oid], &t.message
	if table == nil || t.open == 0 {
		return fmt.Errorf("the server sent a change to table %d without describing it, or outside a transaction", oid)
	}
	if table.local || t.inStep {
		return nil
	}
	identity, err := table.identity(action, m.Old, m.New)
	if err != nil {
		return err
	}
	header := t.begin(lsn)
	t.out.CountRow()
	t.out.Buffer = table.encoder.Append(t.out.Buffer, action, header, m.New, identity)
	return t.out.Spill()
}

func (t *translator) logicalMessage() error {
	m := &t.message
	if m.Transactional {
		header := t.begin(m.LSN)
		t.out.Buffer = format.AppendMessage(t.out.Buffer, header, nil, true, string(m.Prefix), m.Content)
		return t.out.Spill()
	}
	if err := t.admit(m.LSN); err != nil {
		return err
	}
	stamp, header := t.next(m.LSN), format.Header{}
	if t.withLSN {
		header.LSN = m.LSN
	}
	t.out.Buffer = format.AppendMessage(t.out.Buffer, &header, &stamp, false, string(m.Prefix), m.Content)
	t.ended(stamp)
	return t.passedCommit(m.LSN)
}
