package e2e

import (
	"os"
	"testing"
	"time"

	"github.com/walpipe/walpipe/internal/testserver"
)

// Each folder of testdata/cases has a schema with seed rows, and changes that break replication tools.
func forEachCase(t *testing.T, test func(t *testing.T, name string)) {
	t.Parallel()
	cases, err := os.ReadDir(testdata(t, "cases"))
	must(t, err)
	for _, c := range cases {
		t.Run(c.Name(), func(t *testing.T) { t.Parallel(); test(t, c.Name()) })
	}
}

func (s *shell) loadCase(name, file string, into *database) {
	s.t.Helper()
	s.run("psql -qX -v ON_ERROR_STOP=1 -f '" + testdata(s.t, "cases", name, file) + "' '" + into.dsn + "'")
}

func TestCasesEndIdentical(t *testing.T) {
	forEachCase(t, func(t *testing.T, name string) {
		s := newShell(t)
		s.loadCase(name, "schema.sql", s.source)
		s.run("pgcapture --keyless full --until now > /dev/null")
		s.loadCase(name, "changes.sql", s.source)
		// cat consumes nothing, so the slot serves every route.
		s.run("pgcapture --until now --catch-up never | cat > streamed; pgcapture --until now --catch-up always | cat > stepped")
		s.run(`changes() { grep -v -e '^{"action":"[BC]","timestamp"' -e '"walpipe":{' "$1"; }; cmp <(changes streamed) <(changes stepped)`)
		s.run("natspub streamed")
		want := s.source.digest()
		for _, route := range []string{
			"pgapply --batch-bytes 1 stepped",
			"natssub --until now | pgapply",
			"natssub --until now | pgapply --batch-bytes 2000",
			`export WALPIPE_STREAM=E$WALPIPE_STREAM; natspub --events streamed; natssub --until now | pgapply --target "$FAR"`,
			"pgcapture --until now | pgapply",
		} {
			target := newDatabase(t, sharedTarget)
			s.loadCase(name, "schema.sql", target)
			t.Log(route)
			s.with("WALPIPE_TARGET="+target.dsn, "FAR="+fromAfar(target)).run(route)
			target.expectDigest(want)
		}
	})
}

func TestCasesEndIdenticalFromASnapshot(t *testing.T) {
	forEachCase(t, func(t *testing.T, name string) {
		s := newShell(t)
		s.loadCase(name, "schema.sql", s.source)
		s.loadCase(name, "changes.sql", s.source)
		s.run(`pg_dump --schema-only "$WALPIPE_SOURCE" | psql -qX -v ON_ERROR_STOP=1 "$WALPIPE_TARGET"`)
		s.run("pgcapture --keyless full --snapshot --until now | pgapply")
		s.target.expectSameAs(s.source)
	})
}

// fromAfar returns a connection string for a database that is some milliseconds away, where pgapply inserts by statements.
func fromAfar(db *database) string {
	db.t.Helper()
	proxy, err := testserver.StartProxy(db.server.Port)
	must(db.t, err)
	db.t.Cleanup(proxy.Close)
	proxy.SetRoundTrip(2 * time.Millisecond)
	return proxy.Route(db.dsn)
}
