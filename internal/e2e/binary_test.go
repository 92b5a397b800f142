package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

// COPY BINARY must store, and refuse, what the server's own input functions do.
func TestBinaryCopyAgreesWithTheServer(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	conn := s.target.connect()
	for kind, spellings := range map[string][]string{
		"int2":         {"0", "-32768", "32767", "+5", " 7", "32768", "x", ""},
		"int8":         {"-9223372036854775808", "9223372036854775807", "9223372036854775808"},
		"numeric":      {"0", "-0.000", "1.50", "12345.67890", "-0.00001", "10000", "00012", "123456789012345678901234567890.1", "1e3", ".5", "5.", "NaN", "-", "1.2.3"},
		"numeric(5,2)": {"1.005", "999.994", "999.995"},
		"float8":       {"-0", "5e-324", "1e308", "0.1", "NaN", "-Infinity", "1e-400", "1e400"},
		"bool":         {"true", "f", "yes", "maybe"},
		"uuid":         {"123e4567-e89b-12d3-a456-426614174ABC", "123e4567e89b12d3a456426614174abc", "123e4567-e89b-12d3-a456-42661417400g"},
		"date":         {"2000-01-01", "1969-12-31", "0001-01-01", "2024-02-29", "2023-02-29", "2023-13-01", "0000-01-01", "infinity"},
		"timestamp(3)": {"1999-12-31 23:59:59.9996", "2020-01-01 00:00:00", "2020-01-01 24:00:00", "2020-01-01 00:00:00.1234567", "2020-01-01 00:61:00"},
		"timestamptz":  {"1900-06-01 12:00:00.5+00", "2020-06-01 12:00:00+05:30", "0044-03-15 12:00:00+00 BC"},
		"varchar(2)":   {"", "é€", "ab  ", "abc"},
		"char(3)":      {"a", "abcd"},
		"jsonb":        {`{"b": 1.0,"a":[]}`, "{"},
		"bytea":        {"", "00ff", `\x5c`, "0"},
		"int4[]":       {"{}", "{1,NULL,-3}", "{{1},{2}}", "[0:0]={1}", "{ 1 }", "{1,}", "{,}"},
		"varchar(4)[]": {`{"",NULL,"NULL",null,"a,\"b","\\",é}`, "{a b}", `{a\,b}`, `{"a}`, `{"a"b}`, `{"a\"}`, "{a}}", "{abcde}"},
	} {
		for _, spelling := range spellings {
			table := uniqueName("t")
			_, err := conn.Exec(t.Context(), fmt.Sprintf("CREATE TABLE %s (v %s); CREATE TABLE %[1]s_plain (v %[2]s)", table, kind))
			must(t, err)
			line := `{"action":"I","schema":"public","table":"` + table + `%s","columns":[{"name":"v","value":` + strconv.Quote(spelling) + "}]}\n"
			// One row is inserted by a statement, and ten by COPY.
			s.write("one", fmt.Sprintf(line, "_plain"))
			s.write("ten", begin+strings.Repeat(fmt.Sprintf(line, ""), 10)+commit)
			plain, copied := s.spawn("pgapply one", nil, nil).status(), s.spawn("pgapply ten", nil, nil).status()
			want, got := s.target.valueOn(conn, "SELECT v FROM "+table+"_plain"), s.target.valueOn(conn, "SELECT v FROM "+table+" LIMIT 1")
			if plain != copied || got != want {
				t.Errorf("%s %q: COPY gives status %d and %q, a statement %d and %q", kind, spelling, copied, got, plain, want)
			}
		}
	}
}
