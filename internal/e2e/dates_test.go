package e2e

import "testing"

// wal2json writes such dates where DateStyle is SQL, German or Postgres.
func TestAmbiguousDateIsRefused(t *testing.T) {
	t.Parallel()
	s := newShell(t, "CREATE TABLE sale (id int PRIMARY KEY, amount date)")
	for _, date := range []string{`"02/01/2024"`, `"02.01.2024"`, `"02-01-2024"`} {
		s.write("lines", insertLine("1", date))
		s.fail("pgapply lines", 1, "lines, line 1", "out of range: "+date)
	}
	s.target.expect(saleIDs, "")
}
