package format

import (
	"errors"
	"runtime"
	"strings"
	"testing"
)

func TestOverlongLineCostsTwiceTheLimit(t *testing.T) {
	const limit = 8 << 20 // a power of two, as the default is
	decoder := NewDecoder(strings.NewReader(strings.Repeat("x", 4*limit)))
	decoder.MaxLine = limit
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := decoder.Next()
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > 2*limit {
		t.Fatalf("%d bytes were allocated: %v", used, err)
	}
}

func TestRowMayBeAsWideAsPostgreSQLAllows(t *testing.T) {
	for _, column := range []string{`{"name":"a","type":"","value":1}`, `{"value":1,"name":"a"}`} { // for the scanner, and for the library
		for width, fits := range map[int]bool{1664: true, 1665: false} {
			line, err := new(Parser).Parse([]byte(`{"action":"I","schema":"s","table":"t","columns":[` + strings.Repeat(column+",", width-1) + column + "]}"))
			if (err == nil) != fits || fits && len(line.Columns) != width {
				t.Errorf("%d of %s: %v", width, column, err)
			}
		}
	}
}

func TestEveryPartOfALineIsCutShort(t *testing.T) {
	for line := range strings.Lines(version1) {
		for end := 1; end < len(line)-1; end++ {
			if _, err := new(Parser).Parse([]byte(line[:end])); !errors.Is(err, ErrCutShort) {
				t.Fatalf("%s: %v", line[:end], err)
			}
		}
	}
}
