package format

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

var sampleFields = []Field{{"id", "bigint", AsSafeNumber}, {"a\"b", "text", AsString}, {"ok", "boolean", AsBool}, {"raw", "bytea", AsHex}}

func text(value string) Datum { return Datum{Text: []byte(value), Present: true} }

func sampleLines() []byte {
	header := Header{XID: 7, Timestamp: AppendTimestamp(nil, time.Unix(1e9, 120000)), LSN: 0x1_0000_0A28}
	stamp := Stamp{Origin: "s@1", Prev: 0x1_0000_0001, Position: 0x1_0000_0A29, Timeline: "1 0/30 2", Filter: "ab"}
	table := NewTableEncoder("public", "t", sampleFields, sampleFields[:1])
	row := []Datum{text("9007199254740993"), text("x\n\x01\\é"), text("t"), text(`\x00ff`)}
	lines := AppendBegin(nil, &header, &stamp)
	lines = table.Append(lines, Insert, &Header{}, row, nil)
	lines = table.Append(lines, Update, &header, []Datum{text("1"), {}, {Present: true, Null: true}, {}}, []Datum{text("-2"), {}, {}, {}})
	lines = table.Append(lines, Truncate, &Header{}, nil, nil)
	lines = AppendMessage(lines, &Header{}, nil, true, "p", []byte{0xff})
	lines = AppendCommit(lines, &header, stamp.Position)
	return AppendControl(lines, Control{Event: Close})
}

// These bytes are format version 1. Files that hold them must open in every later release.
const version1 = `{"action":"B","xid":7,"timestamp":"2001-09-09 01:46:40.00012+00","lsn":"1/A28","source":"s@1","prev":"1/1","position":"1/A29","timeline":"1 0/30 2","filter":"ab"}
{"action":"I","schema":"public","table":"t","columns":[{"name":"id","type":"bigint","value":"9007199254740993"},{"name":"a\"b","type":"text","value":"x\n\u0001\\é"},{"name":"ok","type":"boolean","value":true},{"name":"raw","type":"bytea","value":"00ff"}],"pk":[{"name":"id","type":"bigint"}]}
{"action":"U","xid":7,"timestamp":"2001-09-09 01:46:40.00012+00","lsn":"1/A28","schema":"public","table":"t","columns":[{"name":"id","type":"bigint","value":1},{"name":"ok","type":"boolean","value":null}],"identity":[{"name":"id","type":"bigint","value":-2}],"pk":[{"name":"id","type":"bigint"}]}
{"action":"T","schema":"public","table":"t"}
{"action":"M","transactional":true,"prefix":"p","content":null,"content_hex":"ff"}
{"action":"C","xid":7,"timestamp":"2001-09-09 01:46:40.00012+00","lsn":"1/A28","position":"1/A29"}
{"action":"M","transactional":false,"prefix":"walpipe","content":"","walpipe":{"event":"close"}}
`

func describe(l *Line) string {
	description := fmt.Sprintf("%c %d %q %v %v %+v %q %q %q", l.Action, l.XID, l.Timestamp, l.LSN, l.NextLSN, l.Stamp, l.Schema, l.Table, l.Content)
	for _, row := range [][]Column{l.Columns, l.Identity} {
		description += " |"
		for _, c := range row {
			description += fmt.Sprintf(" %q:%q:%d:%q:%t", c.Name, c.Type, c.Kind, c.Value, c.Escaped)
		}
	}
	return description
}

func TestVersion1IsWrittenAndRead(t *testing.T) {
	if got := string(sampleLines()); got != version1 {
		t.Fatalf("got:\n%s", got)
	}
	decoder := NewDecoder(iotest.OneByteReader(strings.NewReader(version1)))
	for _, want := range []string{
		`B 7 "2001-09-09 01:46:40.00012+00" 1/A28 0/0 {Origin:s@1 Prev:1/1 Position:1/A29 Timeline:1 0/30 2 Filter:ab Snapshot:false`,
		`"id":"bigint":3:"9007199254740993":false "a\"b":"text":3:"x\n\x01\\é":true "ok":"boolean":1:"true":false`,
		`"ok":"boolean":0:"":false | "id":"bigint":2:"-2":false`, `"public" "t"`, `"\xff"`, "Position:1/A29", "M 0",
	} {
		if line, err := decoder.Next(); err != nil || !strings.Contains(describe(line), want) {
			t.Fatalf("line %d: %v, want %s", decoder.Number(), err, want)
		}
	}
	if _, err := decoder.Next(); !errors.Is(err, io.EOF) {
		t.Fatalf("at the end: %v", err)
	}
}

// checkScannerAgrees holds the scanner to the JSON library, on whatever the scanner accepts.
func checkScannerAgrees(t *testing.T, s *scanner, text []byte) bool {
	var scanned, unmarshaled Line
	if !s.scan(text, &scanned) {
		return false
	}
	if err := unmarshalLine(text, &unmarshaled); err != nil || describe(&scanned) != describe(&unmarshaled) {
		t.Fatalf("%q\nscanner: %s\nlibrary: %s, %v", text, describe(&scanned), describe(&unmarshaled), err)
	}
	return true
}

func TestScannerAgreesWithTheLibrary(t *testing.T) {
	const alphabet = "\"\\{}[],:0123456789.eE-+untfa/ \x00\x1f\xc3"
	r, lines := rand.New(rand.NewPCG(1, 1)), bytes.Split(sampleLines(), []byte{'\n'})
	var s scanner
	accepted := 0
	for range 100_000 {
		line := bytes.Clone(lines[r.IntN(6)])
		for range r.IntN(3) {
			at, c := r.IntN(len(line)), alphabet[r.IntN(len(alphabet))]
			line = append(append(bytes.Clone(line[:at]), []byte{c}[:r.IntN(2)]...), line[at+r.IntN(2):]...)
		}
		if checkScannerAgrees(t, &s, line) {
			accepted++
		}
	}
	if accepted < 30_000 {
		t.Fatalf("the scanner took only %d lines", accepted)
	}
}

func TestNumbersThatFloat64WouldChangeAreStrings(t *testing.T) {
	for number, bare := range map[string]bool{
		"0": true, "-1.50": true, "0.1": true, "9007199254740992": true, "9007199254740994": true, "1.5000000000000000000": true,
		"100000000000000000": true, "0.30000000000000004": true, "0.000000000000000001": true,
		"9007199254740993": false, "1152921504606846976": false, "1152921504606847000": false, "0.10000000000000001": false,
		"9223372036854775807": false, "1" + strings.Repeat("0", 400): false, "0." + strings.Repeat("0", 400) + "1": false,
		"NaN": false, "Infinity": false, "-Infinity": false,
	} {
		datum := text(number)
		if got := string(appendValue(nil, &datum, AsSafeNumber)); (got == number) != bare || strings.Trim(got, `"`) != number {
			t.Errorf("%.30s is written as %.30s", number, got)
		}
	}
}

func TestPositionRule(t *testing.T) {
	const promoted, sibling = "1 0/50 2", "1 0/40 2"
	for _, c := range []struct {
		held, prev, position LSN
		heldOn, nextOn       Timeline
		want                 string
	}{
		{0x20, 0x10, 0x20, "", "", "skip"},
		{0x20, 0x20, 0x21, "", "", "take"}, // a commit that starts where a heartbeat stood
		{0x20, 0x10, 0x30, "", "", "take"},
		{0x20, 0x21, 0x30, "", "", "gap"},
		{0x50, 0x50, 0x60, "", promoted, "take"},
		{0x60, 0x30, 0x40, "", promoted, "skip"},
		{0x60, 0x50, 0x58, "", promoted, "fork"},
		{0x60, 0x58, 0x70, "", promoted, "fork"},
		{0x60, 0x50, 0x58, promoted, "", "fork"},
		{0x60, 0x60, 0x70, promoted, promoted + " 0/60 3", "take"},
		{0x48, 0x48, 0x70, promoted, sibling, "fork"},
		{0x60, 0x60, 0x70, promoted, "1 0/50 3", "fork"},
	} {
		take, err := Stamp{Prev: c.prev, Position: c.position, Timeline: c.nextOn}.Follows(Stamp{Position: c.held, Timeline: c.heldOn})
		got := map[bool]string{true: "take", false: "skip"}[take]
		if err != nil {
			got, _, _ = strings.Cut(err.Error(), " ")
		}
		if got != c.want {
			t.Errorf("%+v: %s", c, got)
		}
	}
}

func TestRefusals(t *testing.T) {
	for line, want := range map[string]string{
		`[]`:                          "not a JSON object",
		`{"action":"X"}`:              "not one of",
		`{"action":"B","action":"C"}`: "duplicate",
		`{"action":"B","source":"s","position":"0/2"}`:                     `no "prev"`,
		`{"action":"B","source":"s","prev":"0/1","position":"1/2zz"}`:      "not an LSN",
		`{"action":"I","schema":"s","table":"t","columns":[{"name":"a"}]}`: `no "value"`,
		`{"action":"I","schema":"s","table":"t","columns":{}}`:             "/columns has the wrong JSON type",
		`{"action":"I","schema":"s","table":"t","columns":[{"name":1}]}`:   "/columns/0/name has the wrong JSON type",
		`{"action":"B","timeline":"1 0/30"}`:                               "not a timeline",
		`{"action":"I","table":"t","columns":[]}`:                          `needs "schema"`,
		`{"action":"M","walpipe":{"event":"open","version":2}}`:            "upgrade walpipe",
		`{"action":"B","x":` + strings.Repeat("[", 1e6):                    "depth",
	} {
		if _, err := new(Parser).Parse([]byte(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: %v, want %q", line, err, want)
		}
	}
}

func TestRowsAreReadAndWrittenWithoutAllocating(t *testing.T) {
	var parser Parser
	table, row, buffer := NewTableEncoder("s", "t", sampleFields, nil), []Datum{text("1"), text("a\n"), text("f"), text(`\x`)}, make([]byte, 0, 999)
	if n := testing.AllocsPerRun(100, func() {
		if _, err := parser.Parse(bytes.TrimSpace(table.Append(buffer, Update, &Header{}, row, row))); err != nil {
			t.Fatal(err)
		}
	}); n != 0 {
		t.Fatalf("%v allocations for each row", n)
	}
}
