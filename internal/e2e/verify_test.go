package e2e

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

const behindItsBack = "SET session_replication_role = replica"

func (f *fleet) awaitWorkers(count int) {
	f.t.Helper()
	f.main.await("SELECT count(report) FROM walpipe.worker", strconv.Itoa(count))
}

// WALPIPE_TEST_VERIFY_ROWS runs it at another size.
func TestVerifyFindsAndRepairsJustWhatDiffers(t *testing.T) {
	t.Parallel()
	rows, _ := strconv.Atoi(cmp.Or(os.Getenv("WALPIPE_TEST_VERIFY_ROWS"), "300000"))
	f := newWritableFleet(t, sales, fmt.Sprintf("INSERT INTO sale SELECT 2 * g, g FROM generate_series(1, %d) g", rows),
		"CREATE TABLE tag (name text PRIMARY KEY)", `INSERT INTO tag SELECT 'a "' || g || '\' FROM generate_series(1, 12000) g`)
	good, bad := f.addWorker("good"), f.addWorker("bad")
	pairs := f.connect(good, bad)
	f.awaitWorkers(2)
	f.expect("schemactl verify", "bad: matches main\ngood: matches main")

	damaged := []int{1000, rows, 2*rows - 1001}
	bad.db.exec(behindItsBack, fmt.Sprint("UPDATE sale SET amount = 0 WHERE id = ", damaged[0]), fmt.Sprint("DELETE FROM sale WHERE id = ", damaged[1]),
		fmt.Sprintf("INSERT INTO sale VALUES (%d, 0)", damaged[2]))
	found := strings.Split(f.fail("schemactl verify", 1, "1 of 2 workers differ", "--repair").stdout.String(), "\n")
	for i, id := range damaged {
		condition, ok := strings.CutPrefix(found[i], "bad: public.sale differs where ")
		f.main.expect(fmt.Sprintf("SELECT %t AND %s FROM (SELECT %d) t (id)", ok, strings.Replace(condition, "<= id <", "<= id AND id <", 1), id), "t")
	}
	if len(found) != 5 || found[3] != "good: matches main" {
		t.Fatal(found)
	}
	bad.fail("schemactl verify", 1, "differ")
	f.fail("schemactl status", 1)

	// A write that main has not taken yet lies in a damaged range, and another in a sound one.
	bad.db.await(drained, "0")
	pairs[1].jobs[1].signal(syscall.SIGSTOP)
	bad.db.exec("INSERT INTO sale VALUES (1001, 7)", `INSERT INTO tag VALUES ('a "55\ more')`)
	bad.db.await("SELECT count(position) FROM walpipe.outbox_transaction", "2")
	repair := f.start("schemactl verify --repair")
	bad.db.await("SELECT count(*) FROM walpipe.receipt WHERE integrity -> 'findings' @> '[{\"unsettled\": true, \"table\": \"tag\"}]'", "1")
	pairs[1].jobs[1].signal(syscall.SIGCONT)
	sent := regexp.MustCompile(`sent (\d+) rows`).FindStringSubmatch(repair.expect(0).stdout.String())
	if n, _ := strconv.Atoi(sent[1]); n == 0 || n > 100_000 {
		t.Fatalf("%d rows were sent", n)
	}
	bad.db.awaitSameAs(f.main)
	f.main.expect("SELECT amount FROM sale WHERE id = 1001", "7")
	bad.expect("schemactl verify", "bad: matches main")

	pairs[2].jobs[0].signal(syscall.SIGKILL)
	if out := f.fail("schemactl verify --table price --timeout 1s", 1, "1 of 2 known").stdout.String(); !strings.Contains(out, "good: no answer") {
		t.Fatal(out)
	}
	f.run("schemactl retire good; schemactl verify --table price")
}

func TestVerifyGivesNoFalseAlarmUnderWrites(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, comments)
	f.run(`pgbench -qi "$WALPIPE_SOURCE"`)
	f.reconcile("tables: [{match: comment, writers: workers}, {match: '*', keyless: full}]")
	f.run("pgcapture --until now --ack write > /dev/null")
	w := f.addWorker("w")
	f.connect(w)
	f.awaitWorkers(1)
	f.write("comment.sql", "INSERT INTO comment (body) VALUES ('x')")
	loads := []*job{f.start(`pgbench -n -c 2 -R 200 -T 600 "$WALPIPE_SOURCE"`), w.start(`pgbench -n -R 50 -T 600 -f comment.sql "$WALPIPE_SOURCE"`)}
	for range 20 {
		f.run("schemactl verify")
	}
	for _, load := range loads {
		if !load.running() {
			t.Fatalf("the application failed:\n%s", load.stderr.String())
		}
	}
	f.main.expect("SELECT (SELECT count(*) > 100 FROM pgbench_history) AND (SELECT count(*) > 20 FROM comment)", "t")
}

func TestVerifyKeepsWhatItCouldNotLookAt(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales, "INSERT INTO sale SELECT g, g FROM generate_series(1, 4000) g")
	w := f.addWorker("w")
	pairs := f.connect(w)
	f.awaitWorkers(1)
	verifyWithAPendingWrite := func(id int, want string) {
		t.Helper()
		before := w.db.value("SELECT coalesce(integrity ->> 'run', '') FROM walpipe.receipt")
		pairs[1].jobs[1].signal(syscall.SIGSTOP)
		w.db.exec(fmt.Sprintf("INSERT INTO sale VALUES (%d, 1)", id))
		job := f.start("schemactl verify")
		eventually(t, "the worker has answered", func() bool {
			return w.db.value("SELECT coalesce(integrity ->> 'run', '') FROM walpipe.receipt") != before
		})
		pairs[1].jobs[1].signal(syscall.SIGCONT)
		if job.status(); !strings.Contains(job.stdout.String(), want) {
			t.Fatalf("want %q:\n%s", want, job.stdout.String())
		}
		w.db.await("SELECT count(*) FROM walpipe.outbox WHERE key IS NOT NULL", "0")
	}
	verifyWithAPendingWrite(-1, "w: incomplete")
	w.db.exec(behindItsBack, "UPDATE sale SET amount = 0 WHERE id = 5")
	f.fail("schemactl verify", 1, "differ")
	f.fail("schemactl verify --table price", 1, "differ")
	verifyWithAPendingWrite(-2, "public.sale differed")
	f.run("schemactl verify --repair")
	w.db.exec(behindItsBack, "DELETE FROM sale WHERE id > 10")
	verifyWithAPendingWrite(-3, "public.sale differs")
	f.run("schemactl verify --repair")

	w.db.exec("ALTER TABLE price ADD note text")
	if out := f.fail("schemactl verify", 1, "differ").stdout.String(); !strings.Contains(out, `no column "note"`) {
		t.Fatal(out)
	}
	_, err := f.main.connect().Exec(t.Context(), "BEGIN; LOCK price")
	must(t, err)
	f.fail("schemactl verify --timeout 1s", 1, "has locked it")
}

func TestRepairKeepsOutOfTheShopsWay(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales, "INSERT INTO sale VALUES (1, 1)",
		"CREATE TABLE wide (id int PRIMARY KEY, v text)", "INSERT INTO wide SELECT g, repeat('x', 400) FROM generate_series(1, 50000) g")
	good, bad := f.addWorker("good"), f.addWorker("bad")
	f.connect(good, bad)
	f.awaitWorkers(2)
	const file = "SELECT pg_relation_filenode('sale')"
	before := good.db.value(file)
	bad.db.exec(behindItsBack, "UPDATE wide SET v = 'y' WHERE id % 1000 = 0", "DELETE FROM sale")
	till := bad.db.connect()
	_, err := till.Exec(t.Context(), "BEGIN; INSERT INTO wide VALUES (-1)")
	must(t, err)
	repair := f.start("schemactl verify --repair")
	bad.db.await("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'wide'::regclass", "1")
	bad.db.exec("INSERT INTO wide VALUES (-2)") // which would wait for the till
	_, err = till.Exec(t.Context(), "COMMIT")
	must(t, err)
	repair.expect(0)
	bad.db.awaitSameAs(f.main)
	good.db.expect(file, before) // not truncated
}

func TestVerifyNamesAColumnOfAnotherType(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, "CREATE TABLE total (id int PRIMARY KEY, cents bigint)", "CREATE TABLE note (id int PRIMARY KEY, body text)",
		"CREATE TABLE code (id int PRIMARY KEY, short varchar(20))", sales)
	w := f.addWorker("w")
	w.db.exec("ALTER TABLE total ALTER cents TYPE integer", "ALTER TABLE note ALTER body TYPE varchar(10)",
		"ALTER TABLE code ALTER short TYPE varchar(10)", "ALTER TABLE price RENAME id TO number")
	f.connect(w)
	f.awaitWorkers(1)
	f.expect("if schemactl verify > found; then exit 1; fi; sort found", lines(
		`w: public.code could not be compared: column "short" is character varying(20) on main and character varying(10) on the worker`,
		`w: public.note could not be compared: column "body" is text on main and character varying(10) on the worker`,
		`w: public.price could not be compared: the worker's table has no column "id"`,
		`w: public.total could not be compared: column "cents" is bigint on main and integer on the worker`))
}

func TestVerifySeesDifferencesThatEqualityAndHashesMiss(t *testing.T) {
	t.Parallel()
	cases := []struct{ kind, main, worker string }{
		{"int", "(0, 0)", "(NULL, 0)"},
		{"int", "(1, NULL)", "(NULL, 1)"},
		{"int", "(1, 1)", "(2, 2)"},
		{"int", "(1, 2), (3, 4)", "(1, 4), (3, 2)"},
		{"bigint", "(1, 0)", "(4294967296, 0)"},
		{"text", "('', '')", "(NULL, '')"},
		{"text", "('ab', 'c')", "('a', 'bc')"},
		{"bpchar", "('a', '')", "('a ', '')"},
		{"char(2)", "('', 'a')", "(NULL, 'a')"},
		{"varchar(2)", "('a', '')", "('a ', '')"},
		{"varchar(2)[]", "('{a}', NULL)", "('{b}', NULL)"},
		{"uuid", "('00000000000000000000000000000000', NULL)", "(NULL, NULL)"},
		{"bool", "(false, true)", "(NULL, true)"},
		{"numeric", "(1.0, 1)", "(1.00, 1)"},
		{"float8", "('0', 1)", "('-0', 1)"},
	}
	var schema []string
	for i, c := range cases {
		schema = append(schema, fmt.Sprintf("CREATE TABLE t%d (a %s, b %[2]s); INSERT INTO t%[1]d VALUES %[3]s", i, c.kind, c.main))
	}
	f := newFleet(t, everyTable, schema...)
	f.shell = f.with("WALPIPE_TARGET=" + f.main.dsn)
	w := f.addWorker("w")
	f.connect(w)
	f.awaitWorkers(1)
	f.expect("schemactl verify", "w: matches main")
	for i, c := range cases {
		w.db.exec(behindItsBack, fmt.Sprintf("DELETE FROM t%d; INSERT INTO t%[1]d VALUES %s", i, c.worker))
	}
	out := f.fail("schemactl verify", 1, "differ").stdout.String()
	for i, c := range cases {
		if !strings.Contains(out, fmt.Sprintf("public.t%d differs", i)) {
			t.Errorf("%s %s passed for %s", c.kind, c.worker, c.main)
		}
	}
	f.run("schemactl verify --repair")
	w.db.expectSameAs(f.main)
}

func TestVerifyGoesOnPastTablesThatItCannotLock(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales, comments, "INSERT INTO sale VALUES (1, 1)")
	w := f.addWorker("w")
	f.connect(w)
	f.awaitWorkers(1)
	w.db.exec(behindItsBack, "DELETE FROM sale")
	_, err := f.main.connect().Exec(t.Context(), "BEGIN; LOCK comment; INSERT INTO price VALUES (1)")
	must(t, err)
	out := f.fail("schemactl verify --repair --timeout 3s", 1, "public.comment, public.price", "has locked it").stdout.String()
	if !strings.Contains(out, "w: public.sale differs") || strings.Contains(out, "w: matches main") {
		t.Fatal(out)
	}
	w.db.await(saleIDs, "1")
}

func TestRepairNeitherScansUnderItsLockNorRewritesASoundWorker(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "tables: [{match: tag, writers: workers}, {match: '*', keyless: full}]",
		`CREATE TABLE tag (name text COLLATE "POSIX" PRIMARY KEY, n int)`, "INSERT INTO tag SELECT md5(g::text), 0 FROM generate_series(1, 40000) g",
		"CREATE TABLE log (n int GENERATED ALWAYS AS IDENTITY, v text, d date, twice int GENERATED ALWAYS AS (2 * n) STORED)",
		`INSERT INTO log (v) SELECT '"\(' || g FROM generate_series(1, 100000) g`)
	f.shell = f.with("WALPIPE_TARGET=" + f.main.dsn)
	good, bad := f.addWorker("good"), f.addWorker("bad")
	f.connect(good, bad)
	f.awaitWorkers(2)
	bad.db.exec(behindItsBack, "UPDATE tag SET n = 1 WHERE name = md5('1')", "DELETE FROM tag WHERE name = md5('2')", "INSERT INTO tag VALUES ('extra')",
		"DELETE FROM log WHERE n = 1", "INSERT INTO log (n, v) OVERRIDING SYSTEM VALUE SELECT n, v FROM log WHERE n = 2")
	const versions = "SELECT DISTINCT xmin::text FROM log WHERE v IS NOT NULL"
	before := good.db.value(versions)
	// Each command notes how many rows its session has scanned so far.
	f.main.exec("CREATE TABLE walpipe.scanned (transaction xid8, rows int8)",
		`CREATE FUNCTION walpipe.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO walpipe.scanned
			VALUES (pg_current_xact_id(), pg_stat_get_xact_tuples_returned('public.tag'::regclass)); RETURN NULL; END $$`,
		"CREATE TRIGGER note AFTER INSERT ON walpipe.command FOR EACH ROW EXECUTE FUNCTION walpipe.note()")
	f.write("load.sql", "\\set n random(3, 40000)\nINSERT INTO tag VALUES (md5(random()::text));\nUPDATE tag SET n = n + 1 WHERE name = md5(:n::text);\n"+
		"DELETE FROM tag WHERE name = md5((:n + 1)::text);\nINSERT INTO log DEFAULT VALUES;\n")
	load := f.start(`pgbench -n -R 300 -T 600 -f load.sql "$WALPIPE_SOURCE"`)
	f.main.await("SELECT count(*) > 100000 FROM log", "t")

	sent := regexp.MustCompile(`sent (\d+) rows`).FindStringSubmatch(f.run("schemactl verify --repair"))
	if !load.running() {
		t.Fatalf("the application failed:\n%s", load.stderr.String())
	}
	load.signal(syscall.SIGKILL)
	load.status()
	if scanned := f.main.value("SELECT max(rows) - min(rows) FROM walpipe.scanned GROUP BY transaction ORDER BY 1 DESC LIMIT 1"); scanned != "0" {
		t.Errorf("%s rows were scanned while writers waited", scanned)
	}
	if n, _ := strconv.Atoi(sent[1]); n > 50_000 {
		t.Errorf("%d rows were sent", n)
	}
	good.db.expect(versions, before)
	good.db.awaitSameAs(f.main)
	bad.db.awaitSameAs(f.main)
}

// Ranges with too many rows to list take the same way.
func TestRepairDoesWithoutItsListWhenMainRewritesTheTable(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, "CREATE TABLE log (n int, v char(500))", "INSERT INTO log SELECT g, '' FROM generate_series(1, 2000) g")
	f.shell = f.with("WALPIPE_TARGET=" + f.main.dsn)
	w := f.addWorker("w")
	f.connect(w)
	f.awaitWorkers(1)
	w.db.exec(behindItsBack, "DELETE FROM log WHERE n = 1")
	// The command to make the list waits at a gate, until a rewrite has queued behind it.
	f.main.exec("CREATE TABLE walpipe.gate ()",
		"CREATE FUNCTION walpipe.wait() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$ BEGIN LOCK walpipe.gate; RETURN NULL; END $$",
		`CREATE TRIGGER wait AFTER INSERT ON walpipe.command FOR EACH ROW WHEN (NEW.body LIKE '%"Make"%') EXECUTE FUNCTION walpipe.wait()`)
	gate := f.main.connect()
	_, err := gate.Exec(t.Context(), "BEGIN; LOCK walpipe.gate")
	must(t, err)
	const waitingFor = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation::regclass::text = "
	repair := f.start("schemactl verify --repair")
	f.main.await(waitingFor+"'walpipe.gate'", "1")
	rewrite := f.start(`psql -X -c 'VACUUM FULL log' "$WALPIPE_SOURCE"`)
	f.main.await(waitingFor+"'log' AND mode = 'AccessExclusiveLock'", "1")
	must(t, gate.Close(t.Context()))
	rewrite.expect(0)
	if out := repair.expect(0).stdout.String(); !strings.Contains(out, "the row's hash is in range") {
		t.Fatal(out)
	}
	w.db.expectSameAs(f.main)
}
