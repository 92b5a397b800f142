package format

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// ErrCutShort is the cause given for a line that ends in the middle of its JSON.
var ErrCutShort = errors.New("the line is cut short")

// Parser turns text into lines. The zero Parser is ready for use.
type Parser struct {
	line    Line
	scanner scanner
}

// Parse decodes one line in any valid JSON spelling. The result points into text
// and into the parser, and is valid until the next call.
func (p *Parser) Parse(text []byte) (*Line, error) {
	if !p.scanner.scan(text, &p.line) {
		if err := unmarshalLine(text, &p.line); err != nil {
			return nil, err
		}
	}
	p.line.Raw = text
	return &p.line, p.line.validate()
}

type jsonLine struct {
	Action    string  `json:"action"`
	XID       float64 `json:"xid"` // so that 1e3 is read too
	Timestamp string  `json:"timestamp"`
	LSN       LSN     `json:"lsn"`
	NextLSN   LSN     `json:"nextlsn"`
	Stamp
	Schema        string   `json:"schema"`
	Table         string   `json:"table"`
	Columns       jsonRow  `json:"columns"`
	Identity      jsonRow  `json:"identity"`
	Transactional bool     `json:"transactional"`
	Prefix        string   `json:"prefix"`
	Content       string   `json:"content"`
	ContentHex    string   `json:"content_hex"`
	Control       *Control `json:"walpipe"`
}

func unmarshalLine(text []byte, line *Line) error {
	var in jsonLine
	err := json.Unmarshal(text, &in)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return ErrCutShort
	case err != nil:
		return describeJSONError(err)
	case len(in.Action) != 1:
		return fmt.Errorf(`"action" is %.20q, not one of B, I, U, D, T, M and C (wal2json needs format-version=2)`, in.Action)
	case (in.Action == "I" || in.Action == "U") && in.Columns == nil:
		return errors.New(`the row has no "columns"`)
	case (in.Action == "U" || in.Action == "D") && in.Identity == nil:
		return errors.New(`the row has no "identity"`)
	}
	*line = Line{
		Action: Action(in.Action[0]), XID: uint32(in.XID), Timestamp: []byte(in.Timestamp), LSN: in.LSN, NextLSN: in.NextLSN,
		Stamp: in.Stamp, Schema: in.Schema, Table: in.Table,
		Transactional: in.Transactional, Prefix: in.Prefix, Content: []byte(in.Content), Control: in.Control,
	}
	if line.Content, err = hex.AppendDecode(line.Content, []byte(in.ContentHex)); err != nil {
		return fmt.Errorf(`"content_hex": %w`, err)
	}
	if line.Columns, err = unmarshalColumns(in.Columns); err != nil {
		return err
	}
	line.Identity, err = unmarshalColumns(in.Identity)
	return err
}

// describeJSONError words the library's error without its Go type names.
func describeJSONError(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("invalid JSON at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok:
		return err
	case semantic.JSONPointer == "":
		return errors.New("the line is not a JSON object")
	case semantic.Err != nil:
		return fmt.Errorf("field %.80s: %w", semantic.JSONPointer, semantic.Err)
	}
	return fmt.Errorf("field %.80s has the wrong JSON type", semantic.JSONPointer)
}

func (l *Line) validate() error {
	switch {
	case l.Action.ChangesTable():
		if l.Schema == "" || l.Table == "" {
			return errors.New(`the line needs "schema" and "table"`)
		}
	case l.Action != Begin && l.Action != Commit && l.Action != Message:
		return fmt.Errorf(`"action" is %q, not one of B, I, U, D, T, M and C`, string(l.Action))
	case l.Stamp.Origin != "" && l.Stamp.Position == 0:
		return errors.New(`the line has a "source" but no "position"`)
	case l.Stamp.Origin == "" && l.Stamp.Position != 0 && l.Action != Commit:
		return errors.New(`the line has a "position" but no "source"`)
	case l.Stamp.Origin != "" && l.Stamp.Prev == 0 && l.Stamp.Position != 1 && l.Action != Commit:
		return errors.New(`the line has a "source" but no "prev"`)
	case !isName(l.Stamp.Origin) || !isName(l.Stamp.Batch) || !isName(l.Stamp.PrevBatch) || !isName(l.Stamp.Filter):
		return fmt.Errorf(`"source", "batch" or "filter" is longer than %d bytes, or holds a NUL`, longestName)
	case len(l.Stamp.After)+len(l.Stamp.Carries)+len(l.Stamp.In)+len(l.Stamp.By)+len(l.Stamp.Layout) > longestLanes:
		return fmt.Errorf(`the names of lanes and keys are longer than %d bytes`, longestLanes)
	case l.Stamp.Prev > l.Stamp.Position:
		return errors.New(`"prev" lies beyond "position"`)
	}
	switch {
	case l.Control == nil:
	case l.Action != Message:
		return errors.New(`only an M line may have the field "walpipe"`)
	case l.Control.Version > Version:
		return fmt.Errorf("the input has format version %v, and this release reads up to %d; upgrade walpipe", l.Control.Version, Version)
	case l.Control.Event != Open && l.Control.Event != Abort && l.Control.Event != Close:
		return fmt.Errorf("unknown walpipe event %.20q", l.Control.Event)
	}
	return nil
}

const (
	longestName  = 200
	longestLanes = 128 << 10
)

func isName(text string) bool { return len(text) <= longestName && strings.IndexByte(text, 0) < 0 }
