package e2e

import (
	"strings"
	"syscall"
	"testing"
)

const actions = ` | jq -r 'select(.table) | .action + ":" + .table' | uniq | xargs`

func TestLaterTableArrivesWithItsRows(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run("pgcapture --keyless full --until now | pgapply")
	later := []string{"CREATE TABLE refund (id int PRIMARY KEY, amount int, why text)", "ALTER TABLE refund ALTER why SET STORAGE EXTERNAL", "CREATE TABLE log (v int)"}
	s.source.exec(later...)
	s.target.exec(later...)
	s.source.exec("INSERT INTO refund SELECT i, 0, repeat('x', 9000) FROM generate_series(1, 3) i", "INSERT INTO log VALUES (1), (1), (2)")
	s.sell(1)

	// A run that no sink hears adds the tables. Their changes from then on would not apply without the rows.
	s.expect("pgcapture --until now"+actions, "I:sale I:log I:refund", "writes their existing rows", "public.log, public.refund")
	s.source.exec("UPDATE refund SET amount = 1", "DELETE FROM log WHERE v = 2")
	s.sell(2)
	s.target.exec("INSERT INTO refund VALUES (100)") // another origin's
	s.run("pgcapture --until now | pgapply")
	s.target.exec("DO $$ BEGIN DELETE FROM refund WHERE id = 100; ASSERT FOUND; END $$")
	s.target.expectSameAs(s.source)

	// A table that comes back replaces what the sink had of it.
	s.source.exec("ALTER TABLE log REPLICA IDENTITY DEFAULT")
	s.run("pgcapture --keyless skip --until now | pgapply", "tables removed")
	s.source.exec("INSERT INTO log VALUES (3)")
	s.expect("pgcapture --keyless inserts --until now > more; pgapply more; cat more"+actions, "T:log I:log")
	s.target.expectSameAs(s.source)
}

func TestLaterTableIsSentAgainUntilASinkHasIt(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run("pgcapture --keyless inserts --until now | pgapply")
	s.source.exec("CREATE TABLE log (v int)", "INSERT INTO log VALUES (1)")
	s.fail("pgcapture --until now | pgapply", 1, "no such table")
	s.target.exec("CREATE TABLE log (v int)", "INSERT INTO log VALUES (100)") // another origin's
	s.run("pgcapture --until now | pgapply")
	s.target.expect("SELECT v FROM log ORDER BY 1", "1 100")

	// A stream holds the rows before the slot passes them, and a look sends them anew.
	s.source.exec("CREATE TABLE note (v int)", "INSERT INTO note VALUES (1)")
	s.target.exec("CREATE TABLE note (v int)")
	s.run("pgcapture --until now | natspub; pgcapture --until now | wc; pgcapture --until now | natspub; natssub --until now | pgapply")
	s.target.expect("SELECT v FROM note", "1")
}

func TestWiderFilterAfterASnapshotBringsTheRowsUnderWritesAndKills(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, "CREATE TABLE log (v int)")
	s.source.exec("INSERT INTO log SELECT generate_series(1, 20000)")
	s.run("pgcapture --table sale --keyless full --snapshot --until now | natspub")
	s.write("load.sql", "INSERT INTO log VALUES (0); UPDATE log SET v = v + 1 WHERE ctid = '(0,1)' OR ctid = (SELECT max(ctid) FROM log);")
	load := s.start(`pgbench -n -R 100 -T 600 -f load.sql "$WALPIPE_SOURCE"`)
	const capture = "pgcapture --table sale,log"
	stalled := s.spawn(capture+" | (grep -m 1 '\"log\"'; sleep 600)", nil, nil)
	stalled.awaitOutput(&stalled.stdout, `"table":"log"`)
	stalled.signal(syscall.SIGKILL)
	source, _ := s.pipeline(capture, "natspub")
	s.pipeline("natssub", "pgapply")
	s.target.await("SELECT count(*) > 20000 FROM log", "t")
	load.signal(syscall.SIGKILL)
	load.status()
	s.target.awaitSameAs(s.source)

	source.signal(syscall.SIGTERM)
	source.expect(0, "snapshot written")
	if again := s.spawn(capture+" --until now | natspub", nil, nil).expect(0); strings.Contains(again.stderr.String(), "snapshot written") {
		t.Fatal("the rows were written again for a sink that has them")
	}
}
