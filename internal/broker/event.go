package broker

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/walpipe/walpipe/format"
)

// EventsDescription marks a stream of plain events: one line in each message, as it was read.
const EventsDescription = "walpipe events"

// HasEvents is false of a stream of packed messages.
func (s *Stream) HasEvents() bool { return s.CachedInfo().Config.Description == EventsDescription }

var actionNames = map[format.Action]string{format.Insert: "insert", format.Update: "update", format.Delete: "delete", format.Truncate: "truncate"}

// EventSubject is walpipe.STREAM.SCHEMA.TABLE.ACTION for a row. No schema of a user's starts with pg_.
func EventSubject(stream string, line *format.Line) string {
	if line.Action == format.Message {
		const longest = 500 // the whole prefix is in the body
		return join(stream, "pg_message", line.Prefix[:min(len(line.Prefix), longest)], "message")
	}
	return join(stream, line.Schema, line.Table, actionNames[line.Action])
}

// HeartbeatSubject is that of the one event of an empty transaction.
func HeartbeatSubject(stream string) string {
	return join(stream, "pg_walpipe", "position", "heartbeat")
}

// TransactionID starts the id of each of a transaction's events.
func TransactionID(stamp *format.Stamp) string {
	id := escapeHeader(stamp.Origin) + ":" + stamp.Position.String()
	if stamp.Batch != "" { // an outbox that was put back from a backup counts again
		id += ":" + escape(stamp.Batch)
	}
	if stamp.Snapshot { // which may share its position with the commit before
		id += ":snapshot"
	}
	return id
}

func escapeHeader(origin string) string { return strings.ReplaceAll(escape(origin), "%40", "@") }

// PartSubject is that of the pieces of a line that is too large for one message.
func PartSubject(stream string) string { return join(stream, "pg_walpipe", "large", "part") }

// EventKind is what an event's header says of its body.
type EventKind struct {
	// Parts is set on the notice that stands in for a large line. That many pieces of it follow.
	Parts int `json:"parts,omitzero"`
	// Loose marks a logical message that stands outside any transaction.
	Loose bool `json:"loose,omitzero"`
}

// SetEventHeader describes the event with this number, counted from 1, of a transaction.
func SetEventHeader(header nats.Header, transactionID string, begin []byte, number uint64, more bool, kind EventKind) {
	n, rare := strconv.FormatUint(number, 10), ""
	if kind != (EventKind{}) {
		rare = fmt.Sprintf(`,"parts":%d,"loose":%t`, kind.Parts, kind.Loose)
	}
	header[nats.MsgIdHdr] = append(header[nats.MsgIdHdr][:0], transactionID+":"+n)
	header[headerName] = append(header[headerName][:0], `{"v":2,"n":`+n+`,"more":`+strconv.FormatBool(more)+rare+`,"begin":`+string(begin)+"}")
}

// eventTransaction is a B line that has been read.
type eventTransaction struct {
	begin, id string
	stamp     format.Stamp
}

// ofEvent fills in what an event's header leaves unsaid: its transaction is a run of messages that follow one another.
func (s *Stream) ofEvent(e Envelope, sequence uint64) (Envelope, error) {
	t := &s.transaction
	if t.begin != string(e.Begin) {
		*t = eventTransaction{}
		if begin, err := new(format.Parser).Parse(e.Begin); err == nil && begin.Action == format.Begin {
			*t = eventTransaction{string(e.Begin), TransactionID(&begin.Stamp), begin.Stamp}
		}
	}
	if t.stamp.Origin == "" || e.Number == 0 {
		return e, fmt.Errorf("the event does not say which transaction it is part of: %.200s", e.Begin)
	}
	if e.Writer, e.Held = t.id, t.stamp; e.Number > 1 {
		e.First = sequence - min(e.Number, sequence) + 1
	}
	if e.More {
		if e.Held.Position = e.Held.Prev; e.Held.Snapshot {
			e.Held = format.Stamp{Origin: e.Held.Origin}
		}
	}
	return e, nil
}
