package format

import (
	"bytes"
	"slices"
)

// Style says how PostgreSQL's text for a value becomes JSON.
type Style byte

// The styles. A number that is not finite is a string in each of them.
const (
	AsString Style = iota
	// AsBool turns t and f into true and false.
	AsBool
	// AsHex drops the \x that starts a bytea.
	AsHex
	// AsNumber writes bare digits.
	AsNumber
	// AsSafeNumber writes bare digits unless a float64 would change their value.
	AsSafeNumber
)

// Field describes one column of a table.
type Field struct {
	Name, Type string
	Style      Style
}

// Datum is one column's value in PostgreSQL's text form. The zero Datum is left out of the line.
type Datum struct {
	Text    []byte
	Present bool
	Null    bool
}

// TableEncoder writes the lines of one table. All that does not change between rows is spelled once.
type TableEncoder struct {
	name   []byte
	heads  [][]byte
	styles []Style
	tail   []byte
}

// NewTableEncoder compiles a table's lines. If primaryKey is not nil, rows carry it as "pk".
func NewTableEncoder(schema, table string, fields, primaryKey []Field) *TableEncoder {
	e := &TableEncoder{name: appendText(appendText(nil, `,"schema":`, schema), `,"table":`, table)}
	for _, field := range fields {
		e.heads = append(e.heads, append(appendFieldName(nil, field), `,"value":`...))
		e.styles = append(e.styles, field.Style)
	}
	if primaryKey != nil {
		e.tail = []byte(`,"pk":[`)
		for i, field := range primaryKey {
			if i > 0 {
				e.tail = append(e.tail, ',')
			}
			e.tail = append(appendFieldName(e.tail, field), '}')
		}
		e.tail = append(e.tail, ']')
	}
	return e
}

func appendFieldName(dst []byte, field Field) []byte {
	return appendText(appendText(dst, `{"name":`, field.Name), `,"type":`, field.Type)
}

// Append writes an Insert, Update, Delete or Truncate line. The rows that the
// action has hold one Datum for each field.
func (e *TableEncoder) Append(dst []byte, action Action, header *Header, columns, identity []Datum) []byte {
	dst = append(header.append(dst, action), e.name...)
	if action == Insert || action == Update {
		dst = e.appendRow(append(dst, `,"columns":[`...), columns)
	}
	if action == Update || action == Delete {
		dst = e.appendRow(append(dst, `,"identity":[`...), identity)
	}
	if action != Truncate {
		dst = append(dst, e.tail...)
	}
	return append(dst, '}', '\n')
}

func (e *TableEncoder) appendRow(dst []byte, row []Datum) []byte {
	for i := range row {
		if row[i].Present {
			dst = append(appendValue(append(dst, e.heads[i]...), &row[i], e.styles[i]), '}', ',')
		}
	}
	if dst[len(dst)-1] == ',' {
		dst = dst[:len(dst)-1]
	}
	return append(dst, ']')
}

func appendValue(dst []byte, datum *Datum, style Style) []byte {
	text := datum.Text
	switch {
	case datum.Null:
		return append(dst, "null"...)
	case style == AsString:
	case style == AsBool && string(text) == "t":
		return append(dst, "true"...)
	case style == AsBool:
		return append(dst, "false"...)
	case style == AsHex:
		text = bytes.TrimPrefix(text, []byte(`\x`))
	case isFinite(text) && (style == AsNumber || survivesFloat64(text)):
		return append(dst, text...)
	}
	return appendString(dst, text)
}

// AppendRow writes a decoded Insert, Update, Delete or Truncate line again.
func AppendRow(dst []byte, line *Line) []byte {
	all := slices.Concat(line.Columns, line.Identity)
	fields, columns, identity := make([]Field, len(all)), make([]Datum, len(all)), make([]Datum, len(all))
	for i, c := range all {
		datum := Datum{Text: c.Value, Present: true, Null: c.Kind == Null}
		if fields[i] = (Field{c.Name, c.Type, [...]Style{Number: AsNumber, Bool: AsBool, String: AsString}[c.Kind]}); c.Kind == Bool {
			datum.Text = c.Value[:1]
		}
		if i < len(line.Columns) {
			columns[i] = datum
		} else {
			identity[i] = datum
		}
	}
	return NewTableEncoder(line.Schema, line.Table, fields, nil).Append(dst, line.Action, new(line.Header()), columns, identity)
}
