package format

import (
	"bytes"
	"errors"
	"io"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"
)

// One scanner reads all the lines, since it compares each with the spellings of those before.
func FuzzScannerAgreesWithTheLibrary(f *testing.F) {
	f.Add(sampleLines())
	f.Add([]byte(`{"action":"B","source":"w@a","prev":"0/1","position":"0/2","by":"id","batch":"b","prev_batch":"a","seen":"0/1","migration":3}`))
	f.Add([]byte(`{"action":"D","schema":"s","table":"t","identity":[{"name":"a","type":"","value":-1.5e+3}],"pk":[]}`))
	f.Fuzz(func(t *testing.T, lines []byte) {
		var s scanner
		for text := range bytes.SplitSeq(lines, []byte{'\n'}) {
			checkScannerAgrees(t, &s, text)
		}
	})
}

func FuzzDecoderIgnoresHowInputIsCut(f *testing.F) {
	f.Add(sampleLines(), uint16(200))
	f.Add([]byte("\ufeff{\"action\":\"B\"}\r\n\n{\"action\":\"I"+controlStart+"\"open\"}}\n{\"act"), uint16(999))
	f.Fuzz(func(t *testing.T, input []byte, longest uint16) {
		read := func(src io.Reader) (seen []string) {
			decoder := NewDecoder(src)
			decoder.MaxLine = int(longest)
			for range bytes.Count(input, []byte{'\n'}) + 1 {
				line, err := decoder.Next()
				if refused, ok := errors.AsType[*LineError](err); ok {
					seen = append(seen, refused.Error())
				} else if err == nil {
					seen = append(seen, strconv.Itoa(decoder.Number())+describe(line))
				}
			}
			return seen
		}
		if whole, cut := read(bytes.NewReader(input)), read(iotest.DataErrReader(iotest.OneByteReader(bytes.NewReader(input)))); !slices.Equal(whole, cut) {
			t.Fatalf("whole: %q\nby the byte: %q", whole, cut)
		}
	})
}

func mustParse(t *testing.T, text []byte) *Line {
	t.Helper()
	text = bytes.TrimSuffix(text, []byte{'\n'})
	line, err := new(Parser).Parse(text)
	if err != nil || bytes.IndexByte(text, '\n') >= 0 {
		t.Fatalf("%q: %v", text, err)
	}
	checkScannerAgrees(t, &scanner{}, text)
	return line
}

func FuzzWhatIsWrittenIsRead(f *testing.F) {
	f.Add("a\"b", []byte("x\n\x01\\é\u2028"), uint64(0x1_0000_0A28))
	f.Add("t", []byte("\xff\x00"), uint64(2))
	f.Add("walpipe", []byte(`","walpipe":{"event":"close"},"x":"`), uint64(1<<64-1))
	f.Fuzz(func(t *testing.T, name string, value []byte, n uint64) {
		if name == "" || !utf8.ValidString(name) || !isName(name) || n < 2 {
			return
		}
		header := Header{XID: uint32(n), LSN: LSN(n)}
		stamp := Stamp{Origin: name, Prev: LSN(n / 2), Position: LSN(n), Filter: name, Batch: name, Seen: LSN(n / 3), Migration: uint32(n), Snapshot: n%2 == 0}
		if begin := mustParse(t, AppendBegin(nil, &header, &stamp)); begin.Stamp != stamp || begin.XID != header.XID || begin.LSN != header.LSN {
			t.Fatalf("%+v came back as %s", stamp, describe(begin))
		}
		if m := mustParse(t, AppendMessage(nil, &header, &stamp, false, name, value)); m.Prefix != name || !bytes.Equal(m.Content, value) || m.Control != nil {
			t.Fatalf("message %q came back as %s", value, describe(m))
		}
		if !utf8.Valid(value) {
			return
		}
		table := NewTableEncoder(name, name, []Field{{name, name, AsString}, {"other", "", AsString}}, nil)
		written := table.Append(nil, Update, &header, []Datum{text(string(value)), {}}, []Datum{{}, {Present: true, Null: true}})
		row := mustParse(t, written)
		if c := row.Columns; row.Table != name || len(c) != 1 || c[0].Name != name || c[0].Kind != String || !bytes.Equal(c[0].Value, value) {
			t.Fatalf("%q came back as %s", value, describe(row))
		}
		if _, err := new(Parser).Parse(written[:1+n%uint64(len(written)-2)]); !errors.Is(err, ErrCutShort) {
			t.Fatalf("a part of %s: %v", written, err)
		}
		if again := AppendRow(nil, row); !bytes.Equal(again, written) {
			t.Fatalf("%s is written again as %s", written, again)
		}
	})
}

func FuzzBareNumbersSurviveFloat64(f *testing.F) {
	f.Add(int64(9007199254740993), uint8(0))
	f.Add(int64(-30000000000000004), uint8(17))
	f.Add(int64(150), uint8(2))
	f.Fuzz(func(t *testing.T, digits int64, scale uint8) {
		exact, _ := new(big.Rat).SetString(strconv.FormatInt(digits, 10) + "e-" + strconv.Itoa(int(scale)))
		datum := text(exact.FloatString(int(scale)))
		written := string(appendValue(nil, &datum, AsSafeNumber))
		if strings.Trim(written, `"`) != string(datum.Text) {
			t.Fatalf("%s is written as %s", datum.Text, written)
		}
		if rounded, err := strconv.ParseFloat(written, 64); err == nil {
			if printed, _ := new(big.Rat).SetString(strconv.FormatFloat(rounded, 'g', -1, 64)); printed.Cmp(exact) != 0 {
				t.Fatalf("%s is bare, and a float64 makes it %v", written, rounded)
			}
		}
	})
}
