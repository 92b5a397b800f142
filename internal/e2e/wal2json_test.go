package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/walpipe/walpipe/format"
)

const recvlogical = `pg_recvlogical -d "$WALPIPE_SOURCE" --slot "${WALPIPE_SLOT}_w"`

// wal2json returns the plugin's output up to now, under the settings that pgcapture pins.
func (s *shell) wal2json(options string) string {
	s.t.Helper()
	s.source.exec("SELECT pg_logical_emit_message(true, 'end', '')") // pg_recvlogical ends only at a record
	return s.with("PGOPTIONS=-c datestyle=ISO -c intervalstyle=postgres -c timezone=UTC -c extra_float_digits=3 -c bytea_output=hex",
		"PGCLIENTENCODING=UTF8").run(recvlogical + " --start --no-loop -f - -o format-version=2 " + options +
		" --endpos " + s.source.value("SELECT pg_current_wal_flush_lsn()"))
}

func rowLines(text string) []string {
	return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool {
		return !strings.HasPrefix(line, `{"action":"I"`) && !strings.HasPrefix(line, `{"action":"U"`) && !strings.HasPrefix(line, `{"action":"D"`) &&
			!strings.HasPrefix(line, `{"action":"T"`)
	})
}

// differences turns wal2json's line into ours, by the list in docs/format.md, in the cases that meet one.
var differences = map[string]func(theirs string) string{
	"partitions": func(line string) string { return dropIf(line, `"action":"T"`, `"table":"hashed"`) },
	"user_types": strings.NewReplacer(`"type":"Ty pes"."Mood"`, `"type":"\"Ty pes\".\"Mood\""`, `"type":"Ty pes".bytea`, `"type":"\"Ty pes\".bytea"`,
		`"type":"Ty pes".int4`, `"type":"\"Ty pes\".int4"`).Replace,
}

func dropIf(line string, parts ...string) string {
	if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
		return line
	}
	return ""
}

// generated names the columns that pgoutput leaves out before PostgreSQL 18.
var generated = map[string][]string{"line": {"total", "size"}, "tag": {"folded"}, "keyless": {"twice"}, "computed_key": {"k"}}

func TestRowLinesEqualWal2json(t *testing.T) {
	forEachCase(t, func(t *testing.T, name string) {
		s := newShellOn(t, wal2jsonSource, wal2jsonSource)
		s.loadCase(name, "schema.sql", s.source)
		s.run("pgcapture --keyless full --until now > /dev/null; " + recvlogical + " --create-slot --plugin wal2json")
		s.loadCase(name, "changes.sql", s.source)
		flags, options := "", ""
		if len(name)%2 == 0 {
			flags, options = "--include xids,timestamp,lsn,pk", "-o include-xids=1 -o include-timestamp=1 -o include-lsn=1 -o include-pk=1"
		}
		ours, theirs := rowLines(s.run("pgcapture --bare-numbers --until now "+flags)), rowLines(s.wal2json(options))
		if differ := differences[name]; differ != nil {
			for i := range theirs {
				theirs[i] = differ(theirs[i])
			}
			theirs = slices.DeleteFunc(theirs, func(line string) bool { return line == "" })
		}
		if len(ours) != len(theirs) || len(ours) == 0 {
			t.Fatalf("%d row lines, and wal2json has %d", len(ours), len(theirs))
		}
		for i := range ours {
			if nulled := nonFinite.Replace(ours[i]); ours[i] != theirs[i] && nulled != theirs[i] && !equalButForGenerated(t, name, ours[i], theirs[i]) {
				t.Fatalf("line %d\n    ours: %.2000s\nwal2json: %.2000s", i, ours[i], theirs[i])
			}
		}
	})
}

var nonFinite = strings.NewReplacer(`"value":"NaN"`, `"value":null`, `"value":"Infinity"`, `"value":null`, `"value":"-Infinity"`, `"value":null`)

func equalButForGenerated(t *testing.T, name, ours, theirs string) bool {
	if name != "generated_columns" && name != "toasted_key" {
		return false
	}
	a, err := new(format.Parser).Parse([]byte(ours))
	must(t, err)
	b, err := new(format.Parser).Parse([]byte(theirs))
	must(t, err)
	kept := slices.DeleteFunc(slices.Concat(b.Columns, b.Identity), func(c format.Column) bool { return slices.Contains(generated[b.Table], c.Name) })
	return a.Action == b.Action && a.Table == b.Table && slices.EqualFunc(slices.Concat(a.Columns, a.Identity), kept, func(x, y format.Column) bool {
		return x.Name == y.Name && x.Type == y.Type && x.Kind == y.Kind && string(x.Value) == string(y.Value)
	})
}

func TestWal2jsonOutputApplies(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"text_and_bytes", "toast_key_change", "truncate", "generated_columns", "partitions", "full_duplicates", "identifiers"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShellOn(t, wal2jsonSource, wal2jsonSource)
			throughBroker := newDatabase(t, wal2jsonSource)
			for _, db := range []*database{s.source, s.target, throughBroker} {
				s.loadCase(name, "schema.sql", db)
			}
			s.run(recvlogical + " --create-slot --plugin wal2json")
			s.loadCase(name, "changes.sql", s.source)
			s.write("lines", s.wal2json("-o include-lsn=1 -o include-xids=1"))
			s.run("pgapply lines")
			s.target.expectSameAs(s.source)
			// natspub gives the lines positions, so reading the stream twice applies them once.
			s.with("WALPIPE_TARGET=" + throughBroker.dsn).run("natspub lines; natssub --until now | pgapply; natssub --until now | cat > again; pgapply again")
			throughBroker.expectSameAs(s.source)
		})
	}
}

func TestValuesPassThroughJq(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"numbers", "text_and_bytes", "json_values", "arrays"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShell(t)
			s.loadCase(name, "schema.sql", s.source)
			s.loadCase(name, "schema.sql", s.target)
			s.run("pgcapture --keyless full --until now > /dev/null")
			s.loadCase(name, "changes.sql", s.source)
			s.source.exec("DO $$ BEGIN IF to_regclass('ints') IS NOT NULL THEN INSERT INTO ints (id) VALUES (1e15), (1e17), (1152921504606846976); END IF; END $$")
			end := s.source.value("SELECT pg_current_wal_flush_lsn()")
			s.run("pgcapture --until now | jq -cS --unbuffered . | pgapply")
			s.awaitConfirmed(end)
			if name == "numbers" { // jq keeps the value of 1.500, but not its scale
				s.source.exec("UPDATE decimals SET v = trim_scale(v)")
				s.target.exec("UPDATE decimals SET v = trim_scale(v)")
			}
			s.target.expectSameAs(s.source)
		})
	}
}
