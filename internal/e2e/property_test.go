package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

var columnTypes = []struct {
	name   string
	values []string
}{
	{"int", []string{"0", "1", "2", "-7"}},
	{"numeric", []string{"1.0", "1.00", "'NaN'", "12345678901234567890.5"}},
	{"text", []string{"''", `'\N'`, "E'a\\tb\\n'", `'"é"'`, "repeat(md5('a'), 99)", "repeat(md5('b'), 99)"}},
	{"bytea", []string{"''", `'\x5c00'`, "repeat(md5('c'), 99)::bytea"}},
	{"json", []string{"'null'", `'{"a": 1}'`, `'{"a":1}'`}},
	{"int[]", []string{"'{}'", "'{{1},{NULL}}'"}},
	{"bool", []string{"true", "false"}},
	{"float8", []string{"'-0'", "0", "1e300", "0.1"}},
	{"timestamptz", []string{"'2020-02-29 12:00:00.000001+03'", "'-infinity'"}},
}

// randomTable has few possible keys, so that its history keeps colliding with itself.
type randomTable struct {
	name   string
	values [][]string
}

func newRandomTable(r *rand.Rand, name string) (randomTable, []string) {
	t, columns, after := randomTable{name: name}, []string{"a int NOT NULL", "b int NOT NULL", "u int"}, []string{}
	for i := range r.IntN(4) {
		kind := columnTypes[r.IntN(len(columnTypes))]
		columns, t.values = append(columns, fmt.Sprintf("c%d %s", i, kind.name)), append(t.values, append([]string{"NULL"}, kind.values...))
		if kind.name == "text" || kind.name == "bytea" {
			after = append(after, fmt.Sprintf("ALTER TABLE %s ALTER c%d SET STORAGE EXTERNAL", name, i))
		}
	}
	for _, extra := range []string{"twice int GENERATED ALWAYS AS (b * 2) STORED", "serial int GENERATED ALWAYS AS IDENTITY", "UNIQUE (u)"} {
		if r.IntN(4) == 0 {
			columns = append(columns, extra)
		}
	}
	after = append(after, strings.ReplaceAll([]string{
		"ALTER TABLE % ADD PRIMARY KEY (a)",
		"ALTER TABLE % ADD PRIMARY KEY (b, a)",
		"ALTER TABLE % ADD PRIMARY KEY (a), REPLICA IDENTITY FULL",
		"ALTER TABLE % REPLICA IDENTITY FULL",
		"ALTER TABLE % ADD PRIMARY KEY (a), ADD CONSTRAINT %_b UNIQUE (b); ALTER TABLE % REPLICA IDENTITY USING INDEX %_b",
	}[r.IntN(5)], "%", name))
	return t, append([]string{fmt.Sprintf("CREATE TABLE %s (%s)", name, strings.Join(columns, ", "))}, after...)
}

func (t randomTable) change(r *rand.Rand) string {
	key := func() string { return fmt.Sprint(r.IntN(25)) }
	names, values := []string{"a", "b", "u"}, []string{key(), key(), "nullif(" + fmt.Sprint(r.IntN(60)) + " / 2 * 2, 0)"}
	for i, choices := range t.values {
		names, values = append(names, fmt.Sprint("c", i)), append(values, choices[r.IntN(len(choices))])
	}
	switch pick, column := r.IntN(200), r.IntN(len(names)); {
	case pick == 0:
		return "TRUNCATE " + t.name
	case pick < 80:
		return fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", t.name, strings.Join(names, ", "), strings.Join(values, ", "))
	case pick < 110:
		return fmt.Sprintf("DELETE FROM %s WHERE ctid = (SELECT min(ctid) FROM %[1]s WHERE a = %s)", t.name, key())
	case pick < 150 && column > 2:
		return fmt.Sprintf("UPDATE %s SET %s = %s WHERE a %% 3 = %d", t.name, names[column], values[column], r.IntN(3))
	default:
		return fmt.Sprintf("UPDATE %s SET %s = %s WHERE a = %s", t.name, names[column], values[column], key())
	}
}

func TestBatchedPathPlainPathAndSourceAgree(t *testing.T) {
	t.Parallel()
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			r := rand.New(rand.NewPCG(seed, 0))
			var tables []randomTable
			var schema, rules []string
			for i := range 4 {
				table, statements := newRandomTable(r, fmt.Sprint("t", i))
				tables, schema = append(tables, table), append(schema, statements...)
				if !strings.Contains(strings.Join(statements, ""), "UNIQUE") {
					rules = append(rules, fmt.Sprintf("{match: %s, partitions: %d, key: a}", table.name, 2+r.IntN(4)))
				}
			}
			s := newShell(t, schema...)
			s.run(createSlot)
			conn := s.source.connect()
			for range 400 {
				var statements []string
				for range 1 + r.IntN(4) {
					// A statement that breaks a constraint is left out; the others commit.
					statements = append(statements, "BEGIN "+tables[r.IntN(len(tables))].change(r)+"; EXCEPTION WHEN unique_violation THEN END;")
				}
				_, err := conn.Exec(context.Background(), "DO $do$ BEGIN "+strings.Join(statements, " ")+" END $do$")
				must(t, err)
			}
			s.writeLanes(rules...)
			s.run("pgcapture --until now > lines; " + withLanes + " lines")
			for _, line := range []string{
				"pgapply lines", "pgapply lines --plain", fmt.Sprint("pgapply lines --batch-bytes ", 3000+r.IntN(8000)),
				fmt.Sprint("pgapply lines --batch-bytes ", 15000+r.IntN(30000), ` --target "$FAR"`), "natssub --until now | pgapply",
			} {
				target := newDatabase(t, sharedTarget)
				target.exec(schema...)
				t.Log(line)
				s.with("WALPIPE_TARGET="+target.dsn, "FAR="+fromAfar(target)).run(line)
				target.expectSameAs(s.source)
			}
		})
	}
}
