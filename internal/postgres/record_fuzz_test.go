package postgres

import (
	"strings"
	"testing"

	"github.com/walpipe/walpipe/format"
)

// recordField spells a value as the server's record_out does.
func recordField(value string) string {
	if value != "" && !strings.ContainsAny(value, "\"\\(), \t\n\r\v\f") {
		return value
	}
	return `"` + strings.NewReplacer(`"`, `""`, `\`, `\\`).Replace(value) + `"`
}

func FuzzCutRecord(f *testing.F) {
	f.Add("1", `a "b" \`, `("next")`)
	f.Add("", `"`, "")
	f.Add(`("a""`, ",)", `"`)
	f.Fuzz(func(t *testing.T, a, b, after string) {
		record, row := "("+recordField(a)+",,"+recordField(b)+")", make([]format.Datum, 3)
		rest, err := CutRecord([]byte(record+after), row)
		if err != nil || string(rest) != after || string(row[0].Text) != a || string(row[2].Text) != b || row[0].Null || !row[1].Null || row[2].Null {
			t.Fatalf("%s gives %+v and %q, %v", record, row, rest, err)
		}
		for columns := range 5 {
			if _, err := CutRecord([]byte(record), make([]format.Datum, columns)); (err == nil) != (columns == 3) {
				t.Fatalf("%s as %d columns: %v", record, columns, err)
			}
			_, _ = CutRecord([]byte(a), make([]format.Datum, columns)) // any text is safe to try
		}
		if _, err := CutRecord([]byte(record[:len(after)%len(record)]), row); err == nil {
			t.Fatalf("%d bytes of %s pass", len(after)%len(record), record)
		}
	})
}
