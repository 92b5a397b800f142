package sqlscript

import (
	"slices"
	"strings"
	"testing"
)

func texts(t *testing.T, script string) (texts []string) {
	t.Helper()
	statements, err := Split(script)
	if err != nil {
		t.Fatalf("%q: %v", script, err)
	}
	for _, s := range statements {
		if texts = append(texts, script[s.From:s.To]); s.Line != 1+strings.Count(script[:s.From], "\n") {
			t.Fatalf("%q: byte %d is not on line %d", script, s.From, s.Line)
		}
	}
	return texts
}

func FuzzQuotedTextEndsNoStatement(f *testing.F) {
	f.Add(`; ' " \ $$ -- /* ( é` + "\n; END")
	f.Add(`\`)
	f.Fuzz(func(t *testing.T, text string) {
		without := func(characters string) string {
			return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(characters, r) }), "")
		}
		want := []string{
			"SELECT '" + strings.ReplaceAll(text, "'", "''") + "'",
			`SELECT "` + strings.ReplaceAll(text, `"`, `""`) + `"`,
			"SELECT E'" + strings.NewReplacer(`'`, `\'`, `\`, `\\`).Replace(text) + "'",
			"DO $q$" + without("q") + "$q$",
			"SELECT /* /* " + without("*") + " */ ; */ a$b$ --" + without("\r\n") + "\n, 2",
			"CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END",
			"CREATE RULE r AS ON INSERT TO t DO (NOTIFY a; NOTIFY b)",
		}
		if got := texts(t, strings.Join(want, ";\n")); !slices.Equal(got, want) {
			t.Fatalf("got %q\nwant %q", got, want)
		}
	})
}

// A worker is sent one statement at a time.
func FuzzEachStatementSplitsIntoItself(f *testing.F) {
	f.Add("-- a\nBEGIN;; ALTER TABLE t ADD c text DEFAULT ';' /* b */;\nDO $$ BEGIN END; $$")
	f.Add("CREATE ATOMIC; (SELECT 1")
	f.Fuzz(func(t *testing.T, script string) {
		if _, err := Split(script); err != nil {
			return
		}
		for _, text := range texts(t, script) {
			if again := texts(t, text); !slices.Equal(again, []string{text}) {
				t.Fatalf("%q splits into %q", text, again)
			}
		}
	})
}
