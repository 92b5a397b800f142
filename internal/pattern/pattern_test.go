package pattern

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		list  string
		name  Name
		match bool
	}{
		{"Sale", Name{"any", "sale"}, true},
		{"public.sale", Name{"public", "sales"}, false},
		{"public.Sale", Name{"public", "Sale"}, false},
		{`public."Sale"*`, Name{"public", "Sale_2\n"}, true},
		{`"a.b".?`, Name{"a.b", "表"}, true},
		{`a."*"`, Name{"a", "b"}, false},
		{`x, a."b,""c"`, Name{"a", `b,"c`}, true},
		{"a.b+", Name{"a", "bb"}, false},
	} {
		filter, err := Flags{Table: []string{c.list}}.Filter()
		if err != nil || filter.Match(c.name) != c.match {
			t.Errorf("%s on %s: %v", c.list, c.name, err)
		}
		if own, err := Parse(c.name.String()); err != nil || !own.Match(c.name) {
			t.Errorf("%s does not match its own spelling: %v", c.name, err)
		}
	}
	for _, bad := range []string{"a.b.c", `"a`, "a.", "", "a, b"} {
		if _, err := Parse(bad); err == nil {
			t.Errorf("%q passes for a pattern", bad)
		}
	}
}

func TestFilterFileErrorsNameTheLine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "filters.ini")
	for content, want := range map[string]string{
		"public.a":                        "line 1: \"public.a\" stands before any section",
		"\n[exclude-tables]":              "line 2: unknown section",
		"[exclude-table]\npublic.~/^tmp/": "line 2: \"public.~/^tmp/\" is a regular expression",
		"[exclude-table]\na.b a.c":        "line 2: \"a.b a.c\" is not one name",
		"# old Mac\r[exclude-table]\ra b": "line 3: \"a b\" is not one name",
		"[include-only-table]\n# none":    "names no table",
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := new(Filter).AddFile(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", content, err)
		}
	}
}
