package postgres

import (
	"errors"

	"github.com/walpipe/walpipe/format"
)

var errNotARecord = errors.New("the text is not a record of the expected columns")

// CutRecord decodes, in place, the record that starts text into row, and returns what follows it.
// A record is a row's text as PostgreSQL writes it: (1,"a ""b""",).
func CutRecord(text []byte, row []format.Datum) (rest []byte, err error) {
	at, separator := 0, byte('(')
	for i := range row {
		if at+1 >= len(text) || text[at] != separator {
			return nil, errNotARecord
		}
		at, separator = at+1, ','
		start := at
		if text[at] != '"' {
			for at < len(text) && text[at] != ',' && text[at] != ')' {
				at++
			}
			row[i] = format.Datum{Present: true, Null: at == start, Text: text[start:at]}
			continue
		}
		end := start
		for at++; at+1 < len(text) && (text[at] != '"' || text[at+1] == '"'); at, end = at+1, end+1 {
			if text[at] == '"' || text[at] == '\\' { // both are doubled
				at++
			}
			text[end] = text[at]
		}
		row[i], at = format.Datum{Present: true, Text: text[start:end]}, at+1
	}
	if len(row) == 0 {
		at = 1
	}
	if at >= len(text) || text[at] != ')' {
		return nil, errNotARecord
	}
	return text[at+1:], nil
}
