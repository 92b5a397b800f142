package format

import (
	"bytes"
	"unicode/utf8"
)

// scanner reads the one spelling that walpipe, wal2json and `jq -c` write, without
// allocating. It gives up on anything else and leaves the verdict to unmarshalLine.
type scanner struct {
	cursor
	tables     map[string]*knownTable
	last       *knownTable
	knownBytes int
	stamp      Stamp // the previous one, whose strings the next usually repeats
	columns    []Column
}

// knownTable remembers how a table's lines were spelled, so that the next one is mostly compared, not parsed.
type knownTable struct {
	spelling          []byte
	schema, name      string
	columns, identity []knownColumn
}

type knownColumn struct {
	spelling       []byte
	name, typeName string
}

// maxKnownBytes bounds the remembered spellings.
const maxKnownBytes = 4 << 20

func (s *scanner) scan(text []byte, line *Line) bool {
	s.reset(text)
	if !s.skip(`{"action":"`) || len(s.rest) < 2 || s.rest[1] != '"' {
		return false
	}
	*line = Line{Action: Action(s.rest[0])}
	s.rest = s.rest[2:]
	switch {
	case line.Action.ChangesTable():
		s.change(line)
	case line.Action == Begin || line.Action == Commit:
		s.header(line)
		s.readStamp(&line.Stamp)
	default:
		return false
	}
	return !s.failed && string(s.rest) == "}" && utf8.Valid(text)
}

func (s *scanner) header(line *Line) {
	if s.skip(`,"xid":`) {
		line.XID = s.uint32()
	}
	if s.skip(`,"timestamp":`) {
		line.Timestamp, _ = s.string()
	}
	if s.skip(`,"lsn":`) {
		line.LSN = s.lsn()
	}
	if s.skip(`,"nextlsn":`) {
		line.NextLSN = s.lsn()
	}
}

func (s *scanner) readStamp(stamp *Stamp) {
	if s.skip(`,"source":`) {
		stamp.Origin = s.repeated(&s.stamp.Origin)
	}
	if s.skip(`,"prev":`) {
		stamp.Prev = s.lsn()
	}
	if s.skip(`,"position":`) {
		stamp.Position = s.lsn()
	}
	if len(s.rest) == 1 { // as most end
		return
	}
	if s.skip(`,"timeline":`) {
		if text, _ := s.string(); len(text) == 0 || string(text) != string(s.stamp.Timeline) {
			s.require(s.stamp.Timeline.UnmarshalText(text) == nil)
		}
		stamp.Timeline = s.stamp.Timeline
	}
	if s.skip(`,"filter":`) {
		stamp.Filter = s.repeated(&s.stamp.Filter)
	}
	stamp.Split = s.skip(`,"split":true`)
	if s.skip(`,"by":`) {
		stamp.By = s.repeated(&s.stamp.By)
	}
	if s.skip(`,"batch":`) {
		stamp.Batch = s.repeated(&s.stamp.Batch)
		s.require(s.skip(`,"prev_batch":`))
		stamp.PrevBatch = s.repeated(&s.stamp.PrevBatch)
	}
	if s.skip(`,"seen":`) {
		stamp.Seen = s.lsn()
	}
	if s.skip(`,"migration":`) {
		stamp.Migration = s.uint32()
	}
}

func (s *scanner) change(line *Line) {
	s.header(line)
	table := s.table()
	if s.failed {
		return
	}
	line.Schema, line.Table = table.schema, table.name
	s.columns = s.columns[:0]
	if line.Action == Insert || line.Action == Update {
		s.require(s.skip(`,"columns":[`))
		line.Columns = s.row(&table.columns)
	}
	if line.Action == Update || line.Action == Delete {
		s.require(s.skip(`,"identity":[`))
		line.Identity = s.row(&table.identity)
	}
	if s.skip(`,"pk":[`) {
		for more := !s.skip("]"); more && !s.failed; more = s.moreElements() {
			s.nameAndType()
		}
	}
}

func (s *scanner) table() *knownTable {
	if s.last != nil && s.skipBytes(s.last.spelling) {
		return s.last
	}
	start := s.rest
	s.require(s.skip(`,"schema":`))
	schema, _ := s.string()
	s.require(s.skip(`,"table":`))
	name, _ := s.string()
	if s.failed {
		return nil
	}
	spelling := s.since(start)
	if s.last = s.tables[string(spelling)]; s.last == nil {
		if s.tables == nil || s.knownBytes > maxKnownBytes {
			s.tables, s.knownBytes = map[string]*knownTable{}, 0
		}
		s.last = &knownTable{spelling: bytes.Clone(spelling), schema: string(schema), name: string(name)}
		s.tables[string(spelling)] = s.last
		s.knownBytes += len(spelling)
	}
	return s.last
}

func (s *scanner) row(known *[]knownColumn) []Column {
	first := len(s.columns)
	for i, more := 0, !s.skip("]"); more; i, more = i+1, s.moreElements() {
		if i == len(*known) || !s.skipBytes((*known)[i].spelling) {
			s.learnColumn(known, i)
		}
		if s.failed {
			return nil
		}
		s.columns = append(s.columns, Column{Name: (*known)[i].name, Type: (*known)[i].typeName})
		s.value(&s.columns[len(s.columns)-1])
	}
	return s.columns[first:]
}

func (s *scanner) learnColumn(known *[]knownColumn, i int) {
	start := s.rest
	name, typeName := s.nameAndType()
	if s.require(s.skip(`,"value":`) && len(name) > 0 && i < maxColumns); s.failed {
		return
	}
	column := knownColumn{spelling: bytes.Clone(s.since(start)), name: string(name), typeName: string(typeName)}
	if i == len(*known) {
		*known = append(*known, column)
		s.knownBytes += len(column.spelling)
	}
	(*known)[i] = column
}

func (s *scanner) nameAndType() (name, typeName []byte) {
	s.require(s.skip(`{"name":`))
	name, _ = s.string()
	s.require(s.skip(`,"type":`))
	typeName, _ = s.string()
	return name, typeName
}

// moreElements closes one object of an array and reports whether another follows.
func (s *scanner) moreElements() bool {
	if s.skip("},") {
		return true
	}
	s.require(s.skip("}]"))
	return false
}
