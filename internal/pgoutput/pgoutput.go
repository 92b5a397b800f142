// Package pgoutput decodes version 1 of PostgreSQL's logical replication messages,
// without allocating for rows and without trusting any length on the wire.
package pgoutput

import (
	"fmt"
	"time"

	"github.com/walpipe/walpipe/format"
)

// Kind is a message's first byte.
type Kind byte

// The kinds of message. Those that wal2json has too share its letters.
const (
	Begin    Kind = 'B'
	Commit   Kind = 'C'
	Insert   Kind = 'I'
	Update   Kind = 'U'
	Delete   Kind = 'D'
	Truncate Kind = 'T'
	Logical  Kind = 'M'
	Describe Kind = 'R'
	Type     Kind = 'Y'
	Origin   Kind = 'O'
)

// Message is any one message; its Kind says which fields are set.
type Message struct {
	Kind Kind

	// LSN is the start of the commit record on Begin and Commit, and the end of a Logical message.
	LSN    format.LSN
	EndLSN format.LSN
	Time   time.Time
	XID    uint32

	// OID is the table of a row, or the OID of a Type.
	OID uint32
	// New and Old have one Datum for each column. Old is empty if the key did not change.
	New, Old  []format.Datum
	Truncated []uint32
	Relation  *Relation
	TypeName  string

	Transactional   bool
	Prefix, Content []byte
}

// Relation describes a table as it was when the following rows were written.
type Relation struct {
	OID           uint32
	Schema, Table string
	Columns       []Column
}

// Column is one column of a Relation.
type Column struct {
	Name     string
	Identity bool
	Type     uint32
	Modifier int32
}

// Decode fills m from data. The result points into data, and reuses m's memory.
func (m *Message) Decode(data []byte) error {
	r := reader{data: data}
	m.Kind = Kind(r.byte())
	switch m.Kind {
	case Begin:
		m.LSN, m.Time, m.XID = r.lsn(), r.time(), r.uint32()
	case Commit:
		r.byte()
		m.LSN, m.EndLSN, m.Time = r.lsn(), r.lsn(), r.time()
	case Insert, Update, Delete:
		m.decodeRow(&r)
	case Truncate:
		count := r.uint32()
		r.byte()
		for m.Truncated = m.Truncated[:0]; count > 0 && !r.failed; count-- {
			m.Truncated = append(m.Truncated, r.uint32())
		}
	case Logical:
		m.Transactional, m.LSN, m.Prefix = r.byte()&1 != 0, r.lsn(), r.cstring()
		m.Content = r.take(int(r.uint32()))
	case Describe:
		m.Relation = decodeRelation(&r)
	case Type:
		m.OID = r.uint32()
		r.cstring()
		m.TypeName = string(r.cstring())
	case Origin:
		r.lsn()
		r.cstring()
	default:
		return fmt.Errorf("pgoutput sent a message of unknown kind %q", byte(m.Kind))
	}
	if r.failed || len(r.data) > 0 {
		return fmt.Errorf("pgoutput sent a malformed %c message of %d bytes", m.Kind, len(data))
	}
	return nil
}

func (m *Message) decodeRow(r *reader) {
	m.OID, m.Old, m.New = r.uint32(), m.Old[:0], m.New[:0]
	part := r.byte()
	if m.Kind != Insert && (part == 'K' || part == 'O') {
		if m.Old = decodeTuple(r, m.Old); m.Kind == Delete {
			return
		}
		part = r.byte()
	}
	r.failed = r.failed || part != 'N' || m.Kind == Delete
	m.New = decodeTuple(r, m.New)
}

func decodeTuple(r *reader, row []format.Datum) []format.Datum {
	for count := r.uint16(); count > 0 && !r.failed; count-- {
		switch r.byte() {
		case 't':
			row = append(row, format.Datum{Present: true, Text: r.take(int(r.uint32()))})
		case 'n':
			row = append(row, format.Datum{Present: true, Null: true})
		case 'u': // unchanged TOAST
			row = append(row, format.Datum{})
		default:
			r.failed = true
		}
	}
	return row
}

func decodeRelation(r *reader) *Relation {
	relation := &Relation{OID: r.uint32(), Schema: string(r.cstring()), Table: string(r.cstring())}
	r.byte() // the kind of replica identity, which the columns' flags spell out
	for count := r.uint16(); count > 0 && !r.failed; count-- {
		relation.Columns = append(relation.Columns,
			Column{Identity: r.byte()&1 != 0, Name: string(r.cstring()), Type: r.uint32(), Modifier: int32(r.uint32())})
	}
	return relation
}
