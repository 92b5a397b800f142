package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func insertLine(id, amount string) string {
	return `{"action":"I","schema":"public","table":"sale","columns":[{"name":"id","type":"integer","value":` + id +
		`},{"name":"amount","type":"integer","value":` + amount + "}]}\n"
}

const begin, commit = `{"action":"B"}` + "\n", `{"action":"C"}` + "\n"

func TestBadRowStopsAndCanBeSkipped(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"", "--batch-bytes 200"} {
		s := newShell(t, sales)
		s.target.exec("ALTER TABLE sale ADD CHECK (amount >= 0)")
		s.run(createSlot)
		s.sell(1, 2)
		s.source.exec("INSERT INTO sale SELECT g, 30 - g FROM generate_series(10, 31) g")
		s.sell(3)
		stderr := s.fail("pgcapture --until now | pgapply "+flags, 1, "insert into public.sale (id=31)", "sale_amount_check", "at position").stderr.String()
		s.target.expect(saleIDs, "1 2")
		s.run("pgcapture --until now | pgapply "+flags+" "+regexp.MustCompile(`--skip \S+`).FindString(stderr), "left out a transaction")
		s.run("pgcapture --until now | pgapply")
		s.target.expect(saleIDs, "1 2 3")
	}
}

func TestBadInputNamesTheLineAndCommitsNoPartOfItsTransaction(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, "CREATE TABLE doc (id int PRIMARY KEY, body text, code varchar(2))")
	good := begin + insertLine("1", "0") + commit
	open := good + begin + insertLine("2", "0")
	row := func(table, fields string) string {
		return open + `{"schema":"public","table":"` + table + `",` + fields + "}\n" + commit
	}
	for _, c := range []struct{ input, message string }{
		{open, "lines, line 4: the input ends inside this transaction"},
		{open + `{"action":"I","sch`, "lines, line 6: the line is cut short"},
		{open + "{\"action\":\"I\",\"sch\n" + commit, "lines, line 6: the line is cut short"},
		{open + "garbage\n" + commit, "lines, line 6: invalid JSON"},
		{open + begin + commit, "line 6: a new transaction starts"},
		{good + insertLine("2", "0") + commit, "line 5: a C line without a B line"},
		{good + strings.Repeat(insertLine("2", "0"), 5000) + commit, "line 5004: a C line without a B line"},
		{open + `{"change":[]}` + "\n", "format-version=2"},
		{open + insertLine("3", `"many"`) + commit, `line 6: cannot insert into public.sale (id=3)`},
		{open + insertLine("3", "1.5") + commit, `invalid input syntax`},
		{row("absent", `"action":"T"`), "no such table"},
		{row("sale", `"action":"I","columns":[{"name":"colour","value":1}]`), `no column "colour"`},
		{row("sale", `"action":"D","identity":[]`), "no column that could find the row"},
		{row("doc", `"action":"U","columns":[{"name":"id","value":5}],"identity":[{"name":"id","value":5}]`), "update public.doc (id=5): the target has no such row"},
		{row("doc", `"action":"I","columns":[{"name":"id","value":5},{"name":"code","value":"abc"}]`), "too long"},
		{open + `{"action":"T","schema":"walpipe","table":"position"}` + "\n" + commit, "may not write to this schema"},
	} {
		for _, flags := range []string{"", " --batch-bytes 1"} {
			if flags != "" && strings.Contains(c.message, "without a B line") {
				continue // rows with no B line are applied as they come
			}
			s.target.exec("TRUNCATE sale")
			s.write("lines", c.input)
			s.fail("pgapply lines"+flags, 1, c.message)
			s.target.expect(saleIDs, "1")
		}
	}
	s.write("lines", open+"garbage\n")
	s.fail("natspub lines", 1, "lines, line 6")
	s.expect("natssub --until now"+insertedIDs, "1")
	s.fail("head -c 100000 /dev/zero | pgapply --max-line 1000", 1, "standard input, line 1: the line is longer than 1000 bytes")
}

func TestAnySpellingApplies(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.write("lines", "\ufeff"+strings.ReplaceAll(insertLine("1", "1e2")+"\n"+insertLine("2.0", "-1.5E+1"), "\n", "\r\n")+
		` { "columns" : [ {"value": 7, "name": "amount"}, {"value": "3", "name": "\u0069d"} ], "table": "sale", "x": {}, "schema": "public", "action": "I" } `)
	s.run("pgapply lines")
	s.target.expect("SELECT s FROM sale s ORDER BY id", "(1,100) (2,-15) (3,7)")
}

func TestLooseRowsApplyUpToTheFirstBadOne(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.write("lines", insertLine("1", "0")+insertLine("2", "0")+insertLine("null", "0")+insertLine("4", "0"))
	s.fail("pgapply lines", 1, "line 3")
	s.target.expect(saleIDs, "1 2")
}

func TestInsertsAndCompleteUpdatesAreUpserts(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.source.exec("INSERT INTO sale SELECT g, 0 FROM generate_series(1, 20) g")
	s.target.exec("INSERT INTO sale SELECT g, -1 FROM generate_series(15, 30) g")
	s.run(createSlot)
	s.source.exec("UPDATE sale SET amount = 1", "INSERT INTO sale SELECT g, 2 FROM generate_series(21, 40) g")
	s.run("pgcapture --until now | pgapply")
	s.target.expectSameAs(s.source)
}

func TestReplicaTriggersSeeEveryChangeInOrder(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.target.exec("CREATE TABLE seen (n serial, amount int)",
		"CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.seen (amount) VALUES (NEW.amount); RETURN NULL; END'",
		"CREATE TRIGGER see AFTER INSERT OR UPDATE ON sale FOR EACH ROW EXECUTE FUNCTION see()", "ALTER TABLE sale ENABLE REPLICA TRIGGER see")
	s.run(createSlot)
	s.sell(1)
	s.source.exec("DO $$ BEGIN FOR i IN 1..9 LOOP UPDATE sale SET amount = i; END LOOP; END $$")
	s.run("pgcapture --until now | pgapply")
	s.target.expect("SELECT amount FROM seen ORDER BY n", "0 1 2 3 4 5 6 7 8 9")
}

func TestAlteredTargetIsNoticed(t *testing.T) {
	t.Parallel()
	s := newShell(t, "CREATE TABLE sale (id int PRIMARY KEY, amount real)")
	source, _ := s.pipeline("pgcapture", "pgapply")
	source.awaitLog("following")
	s.sell(1)
	s.target.await(saleIDs, "1")
	for _, db := range []*database{s.target, s.source} {
		db.exec("ALTER TABLE sale ALTER amount TYPE float8")
	}
	s.source.exec("UPDATE sale SET amount = 0.1234567890123")
	s.target.await("SELECT amount FROM sale", "0.1234567890123")
}

func TestTwoAppliersApplyEachTransactionOnce(t *testing.T) {
	t.Parallel()
	s := newShell(t, "CREATE TABLE sale (id int, amount int)")
	s.run("pgcapture --keyless inserts --until now")
	s.source.exec("DO $$ BEGIN FOR i IN 1..500 LOOP INSERT INTO sale VALUES (i); COMMIT; END LOOP; END $$")
	s.run("pgcapture --until now > lines")
	first, second := s.start("pgapply --batch-bytes 500 lines"), s.start("pgapply --batch-bytes 700 lines")
	first.expect(0)
	second.expect(0)
	s.target.expectSameAs(s.source)
}

func TestApplierNeedsOnlyTheListedPrivileges(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	role := uniqueName("applier")
	s.target.exec("CREATE ROLE "+role+" LOGIN", "GRANT SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON sale TO "+role)
	s.write("lines", insertLine("1", "0"))
	applier := s.with("WALPIPE_TARGET=" + strings.Replace(s.target.dsn, "postgres@", role+"@", 1))
	applier.fail("pgapply lines", 1, "GRANT SET ON PARAMETER session_replication_role")
	s.target.exec("ALTER ROLE " + role + " SET session_replication_role = replica")
	applier.fail("pgapply lines", 1, "CREATE SCHEMA walpipe")
	s.target.exec("CREATE SCHEMA walpipe AUTHORIZATION " + role)
	applier.run("pgapply lines")
	s.target.expect(saleIDs, "1")
}

func TestEitherEndsDeathEndsTheOther(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	for i := range 2 {
		source, sink := s.pipeline("pgcapture", "pgapply")
		source.awaitLog("following")
		s.sell(i)
		s.target.await("SELECT count(*) FROM sale", fmt.Sprint(i+1))
		pair := []*job{source, sink}
		pair[i].signal(syscall.SIGKILL)
		pair[1-i].expect(75, "start the pipeline again")
	}
	down := startBroker(t, "")
	down.Stop()
	source, sink := s.pipeline("pgcapture", "natspub --nats "+down.URL)
	sink.awaitLog("trying again")
	source.signal(syscall.SIGKILL)
	sink.expect(75, "the source died")
}

// A table that was analyzed after an aborted snapshot looks empty, and invites a plan that compares every row with every change.
func TestSetsAreFoundByKeyWhateverTheStatistics(t *testing.T) {
	t.Parallel()
	const rows = "INSERT INTO sale SELECT generate_series(1, 5000), 0"
	s := newShell(t, sales+" WITH (autovacuum_enabled = off)")
	s.target.exec("BEGIN; "+rows+"; ROLLBACK", "ANALYZE sale", rows)
	s.source.exec(rows)
	s.run(createSlot)
	s.source.exec("UPDATE sale SET amount = 1 WHERE id <= 3000")
	s.run("pgcapture --until now | pgapply")
	s.target.await("SELECT n_tup_upd FROM pg_stat_user_tables WHERE relname = 'sale'", "3000")
	s.target.expect("SELECT idx_scan >= 3000 FROM pg_stat_user_tables WHERE relname = 'sale'", "t")
}
