package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/walpipe/walpipe/internal/testserver"
)

const leftovers = "SELECT (SELECT count(*) FROM pg_publication) + (SELECT count(*) FROM pg_replication_slots WHERE database = current_database())"

func TestWithoutASlotNothingIsLeftBehind(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales).with("WALPIPE_SLOT=")
	s.sell(1)
	tail := s.start("pgcapture")
	tail.awaitLog("following")
	s.sell(2)
	tail.awaitOutput(&tail.stdout, `"action":"C"`)
	tail.signal(syscall.SIGINT)
	s.write("lines", tail.expect(0).stdout.String())
	s.expect("cat lines"+insertedIDs, "2")
	s.source.expect(leftovers, "0")

	s.fail("pgcapture | head -n 1", 75, "the reader of standard output has ended")
	s.source.expect(leftovers, "0")

	killed := s.start("pgcapture")
	killed.awaitLog("following")
	killed.signal(syscall.SIGKILL)
	eventually(t, "a later run has swept up", func() bool {
		s.expect("pgcapture --snapshot --until now"+insertedIDs, "1 2")
		return s.source.value(leftovers) == "0"
	})
}

func TestKeylessTablesNeverBreakTheApplication(t *testing.T) {
	t.Parallel()
	const actions = `pgcapture --until now | jq -r 'select(.table) | .action + .table' | xargs`
	for keyless, want := range map[string]string{"full": "Ilog Ulog Isale", "inserts": "Ilog Isale", "skip": "Isale"} {
		s := newShell(t, sales, "CREATE TABLE log (v int)", "CREATE TABLE daily (v int) PARTITION BY LIST (v)")
		s.fail(createSlot, 1, "public.log", "--keyless")
		s.source.expect(leftovers, "0")
		s.run("pgcapture --until now --keyless " + keyless)
		s.source.exec("INSERT INTO log VALUES (1)", "UPDATE log SET v = 2", "INSERT INTO sale VALUES (1, 1)")
		s.expect(actions, want)
		s.source.exec("CREATE TABLE daily_1 PARTITION OF daily DEFAULT", "UPDATE daily SET v = 1")
	}
}

func TestFiltersShapeThePublication(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, `CREATE SCHEMA "Audit"`, `CREATE TABLE "Audit".log (id int PRIMARY KEY)`, "CREATE TABLE secret (id int PRIMARY KEY)",
		"CREATE TABLE daily (id int PRIMARY KEY) PARTITION BY LIST (id)")
	published := "SELECT DISTINCT tablename FROM pg_publication_tables ORDER BY 1"
	s.fail("pgcapture --table public.sales", 1, "no table matches public.sales")
	s.write("filter.ini", "\ufeff# what to leave out\r\n[exclude-schema]\r\n\"Audit\"\r\n\r\n[exclude-table]\r\npublic.secret ; private\r\n")
	s.run("pgcapture --filters filter.ini --until now")
	oid := s.source.value("SELECT min(oid) FROM pg_publication")
	s.source.exec("CREATE TABLE daily_1 PARTITION OF daily DEFAULT", "INSERT INTO daily VALUES (7)", "INSERT INTO secret VALUES (8)")
	s.expect("pgcapture --until now"+insertedIDs, "7")
	s.source.expect(published, "daily_1 sale") // no flags keep the filter

	s.run(`pgcapture --until now --table '"Audit".*,sale' > /dev/null`, `need their existing rows`, `\"Audit\".log`, "tables removed")
	s.source.expect(published, "log sale")
	s.source.expect("SELECT min(oid) FROM pg_publication", oid)

	running := s.start("pgcapture --heartbeat 50ms")
	running.awaitLog("following")
	s.source.exec(`CREATE TABLE "Audit".later (id int PRIMARY KEY)`)
	running.awaitLog(`not captured: \"Audit\".later`)
}

func TestLockedTableHoldsUpTheCaptureOfNoOther(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, "CREATE TABLE daily (id int PRIMARY KEY) PARTITION BY LIST (id)", "CREATE TABLE daily_1 PARTITION OF daily DEFAULT")
	s.run(createSlot)
	_, err := s.source.connect().Exec(t.Context(), "BEGIN; LOCK daily")
	must(t, err)
	running := s.start("pgcapture --heartbeat 20ms")
	running.awaitLog("no walpipe sink") // by when it has looked for new tables many times
	s.sell(1)
	running.awaitOutput(&running.stdout, `"table":"sale"`)
}

func TestGivenPublicationIsUsedAsItIs(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, "CREATE TABLE other (id int)").with(`WALPIPE_PUBLICATION=It's "mine", too`)
	s.fail(createSlot, 1, "does not exist")
	s.source.expect(leftovers, "0")
	s.source.exec(`CREATE PUBLICATION "It's ""mine"", too" FOR TABLE sale`, "INSERT INTO sale VALUES (1, 0)", "INSERT INTO other VALUES (9)")
	s.run("pgcapture --snapshot --until now | pgapply")
	s.sell(2)
	s.run("pgcapture --until now --catch-up always | pgapply")
	s.target.expect("SELECT id FROM sale UNION ALL SELECT id FROM other", "1 2")

	// Changes from while it was away must not be skipped, as PostgreSQL 18 would with a warning.
	s.source.exec(`ALTER PUBLICATION "It's ""mine"", too" RENAME TO away`, "INSERT INTO sale VALUES (3, 0)", `ALTER PUBLICATION away RENAME TO "It's ""mine"", too"`)
	s.fail("pgcapture --until now --catch-up always > lines", 1, "publication", "hint:")
	s.expect("schemactl cleanup --slot "+s.slot, "dropped slot "+s.slot)
	s.source.expect("SELECT count(*) FROM pg_publication", "1")
}

func TestCleanupDropsOnlyWhatWalpipeMade(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.source.exec("CREATE PUBLICATION theirs", "SELECT pg_create_logical_replication_slot('"+s.slot+"_theirs', 'pgoutput')")
	running := s.start("pgcapture")
	running.awaitLog("following")
	s.fail("schemactl cleanup --slot "+s.slot, 1, "in use")
	s.fail("pgcapture", 75, "is busy")
	running.signal(syscall.SIGTERM)
	running.expect(0)
	s.sell(1)
	s.fail("schemactl cleanup", 1, "holds changes", "--slot")
	s.run("pgcapture --until now > lines")
	s.run("schemactl cleanup")
	s.source.expect(leftovers, "2")
}

func TestChecksSayTheFix(t *testing.T) {
	t.Parallel()
	server := startPostgres(t, quick(map[string]string{"wal_level": "replica", "max_slot_wal_keep_size": "1MB"}))
	s := newShellOn(t, server, sharedTarget, sales)
	s.fail(createSlot, 1, "wal_level is replica", "ALTER SYSTEM")
	s.source.exec("ALTER SYSTEM SET wal_level = logical", "CREATE ROLE app LOGIN")
	must(t, server.Stop("fast"))
	must(t, server.Start())

	app := s.with("WALPIPE_SOURCE=" + strings.Replace(s.source.dsn, "postgres@", "app@", 1))
	app.fail(createSlot, 1, "REPLICATION")
	s.source.exec("ALTER ROLE app REPLICATION")
	app.fail(createSlot, 1, "GRANT CREATE ON DATABASE")
	s.source.exec("GRANT CREATE ON DATABASE " + s.source.name + " TO app")
	app.fail(createSlot, 1, "does not own public.sale")
	s.source.exec("ALTER TABLE sale OWNER TO app")
	s.sell(1)
	app.run("pgcapture --snapshot --until now | pgapply")
	s.sell(2)
	app.run("pgcapture --until now --catch-up always | pgapply", "catching up")
	s.target.expect(saleIDs, "1 2")

	for range 3 {
		s.source.exec("SELECT pg_logical_emit_message(true, '', '')", "SELECT pg_switch_wal()", "CHECKPOINT")
	}
	app.fail(createSlot, 1, "invalidated", "schemactl cleanup")
}

func TestStandby(t *testing.T) {
	t.Parallel()
	primary := ownPostgres(t)
	s := newShellOn(t, primary, sharedTarget, sales)
	s.source.exec("CREATE PUBLICATION p FOR TABLE sale")
	standby, err := primary.StartStandby()
	must(t, err)
	t.Cleanup(standby.Close)
	onStandby := s.with("WALPIPE_SOURCE=" + standby.DSN(s.source.name))
	onStandby.fail(createSlot, 1, "standby", "primary")
	if primary.Version() < 16 {
		onStandby.fail("pgcapture --publication p", 1, "from PostgreSQL 16 on")
		return
	}
	source, _ := onStandby.pipeline("pgcapture --publication p", "pgapply")
	eventually(t, "the slot is created", func() bool {
		s.source.exec("SELECT pg_log_standby_snapshot()")
		return strings.Contains(source.stderr.String(), "following")
	})
	s.sell(1)
	s.target.await(saleIDs, "1")
	must(t, standby.Promote())
	(&database{t: t, dsn: standby.DSN(s.source.name)}).exec("INSERT INTO sale VALUES (2, 0)")
	s.target.await(saleIDs, "1 2")
	s.target.expect("SELECT timeline LIKE '1 % 2' FROM walpipe.position", "t")
}

func TestQuietSlotDoesNotPinWAL(t *testing.T) {
	t.Parallel()
	for _, sink := range []string{"| pgapply", "| natspub --hold 0s", "> lines"} {
		s := newShell(t, sales)
		s.spawn("pgcapture --heartbeat 50ms "+sink, nil, nil).awaitLog("following")
		s.source.exec("CREATE TEMP TABLE elsewhere AS SELECT generate_series(1, 1000)")
		s.awaitConfirmed(s.source.value("SELECT pg_current_wal_flush_lsn()"))
	}
}

func TestStalledReaderBreaksNothingAndHoldsUpNoShutdown(t *testing.T) {
	t.Parallel()
	server := startPostgres(t, quick(map[string]string{"wal_sender_timeout": "1s"}))
	s := newShellOn(t, server, sharedTarget, sales)
	source, sink := s.pipeline("pgcapture --catch-up never", "pgapply")
	source.awaitLog("following")
	sink.signal(syscall.SIGSTOP)
	s.source.exec("INSERT INTO sale SELECT generate_series(1, 300000)")
	// The server hears from pgcapture although it is blocked.
	s.source.await("SELECT reply_time > backend_start + interval '4s' FROM pg_stat_replication", "t")
	if strings.Contains(source.stderr.String(), "trying again") {
		t.Fatalf("the stall broke the connection:\n%s", source.stderr.String())
	}
	expectQuickRestart(t, server)
	sink.signal(syscall.SIGCONT)
	s.target.awaitSameAs(s.source)

	// Nor does a sink that calls nothing safe yet.
	source.signal(syscall.SIGTERM)
	source.expect(0)
	sink.expect(0)
	source, _ = s.pipeline("pgcapture", "natspub --hold 1h")
	source.awaitLog("following")
	s.sell(0)
	expectQuickRestart(t, server)
}

func expectQuickRestart(t *testing.T, server *testserver.Postgres) {
	t.Helper()
	must(t, server.Stop("fast")) // fails if the server had to be killed
	must(t, server.Start())
}

func TestCatchUpFallsBackWithoutAFreeSlot(t *testing.T) {
	t.Parallel()
	s := newShellOn(t, startPostgres(t, quick(map[string]string{"max_replication_slots": "1"})), sharedTarget, sales)
	s.run("pgcapture --snapshot --until now | pgapply")
	s.sell(1)
	s.run("pgcapture --until now --catch-up always | pgapply", "over the replication protocol")
	s.target.expect(saleIDs, "1")
}

func TestCatchUpHandsOverWithoutAGap(t *testing.T) {
	t.Parallel()
	s := newShell(t, "CREATE TABLE sale (id int, note text)")
	s.run("pgcapture --keyless inserts --until now")
	const load = "DO $$ BEGIN FOR i IN 1..60 LOOP INSERT INTO sale SELECT g, repeat('x', 200) FROM generate_series(1, 500) g; COMMIT; END LOOP; END $$"
	s.source.exec(load)
	source, _ := s.pipeline("pgcapture --catch-up-mib 1", "pgapply")
	source.awaitLog("catching up")
	s.source.exec(load)
	source.awaitLog("following")
	s.source.exec(load)
	s.target.awaitSameAs(s.source)
}

func TestFullOutputLosesNothing(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run(createSlot)
	s.source.exec("INSERT INTO sale SELECT generate_series(1, 5000)")
	s.fail("trap '' XFSZ; ulimit -f 100; pgcapture --until now --catch-up always > lines", 1, "write standard output")
	s.run("pgcapture --until now >> lines; pgapply lines")
	s.target.expectSameAs(s.source)
}

func TestMessagesAreDataAndNeverControl(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run(createSlot)
	s.source.exec(`SELECT pg_logical_emit_message(false, 'walpipe', '","walpipe":{"event":"close"}}')`,
		`SELECT pg_logical_emit_message(true, 'raw', '\x00ff'::bytea)`, `SELECT pg_logical_emit_message(true, 'nul', '\x610062'::bytea)`)
	s.expect(`pgcapture --until now | natspub; natssub --until now | jq -c 'select(.action == "M" and (.walpipe | not)) | [.transactional, .content, .content_hex]'`,
		`[false,"\",\"walpipe\":{\"event\":\"close\"}}",null]`+"\n"+`[true,null,"00ff"]`+"\n"+`[true,"a\u0000b",null]`)
}

func TestLookingWithAFilterLeavesTheSlotWhole(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, "CREATE TABLE note (id int PRIMARY KEY)", "CREATE TABLE other (id int PRIMARY KEY)")
	s.run("pgcapture --exclude other --until now")
	s.source.exec("INSERT INTO sale VALUES (1, 0)", "INSERT INTO note VALUES (2)")
	s.expect("pgcapture --table sale --until now"+insertedIDs, "1")
	s.fail("pgcapture --table other --until now | cat", 1, "only looks")
	s.source.exec("INSERT INTO note VALUES (3)")
	s.run("pgcapture --until now | pgapply")
	s.target.expectSameAs(s.source)
}

func TestLaterPartitions(t *testing.T) {
	t.Parallel()
	s := newShell(t, "CREATE TABLE sale (id int PRIMARY KEY, amount int) PARTITION BY LIST (id)")
	running := s.start("pgcapture --exclude 'secret*' --heartbeat 50ms")
	running.awaitLog("following")
	s.source.exec("CREATE TABLE secret PARTITION OF sale FOR VALUES IN (1)", "CREATE TABLE made PARTITION OF sale FOR VALUES IN (2)",
		"CREATE TABLE loaded (LIKE sale); INSERT INTO loaded VALUES (3)", "ALTER TABLE sale ATTACH PARTITION loaded DEFAULT", "INSERT INTO sale VALUES (1), (2)")
	running.awaitLog(`are not captured: public.loaded"`)
	running.awaitOutput(&running.stdout, `"table":"made"`)
	running.signal(syscall.SIGTERM)
	if running.expect(0, "no table matches an exclusion"); strings.Contains(running.stdout.String(), `"secret"`) {
		t.Fatal("an excluded partition was written")
	}
	s.expect("pgcapture --until now"+actions, "I:made T:loaded I:loaded", "writes their existing rows", "tables=public.loaded\n")
}

func TestSlotIsBusyDuringItsSnapshot(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, "INSERT INTO sale SELECT generate_series(1, 50000)")
	s.spawn("pgcapture --snapshot | (head -n 2; sleep 600)", nil, nil)
	s.source.await("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'COPY%'", "1")
	s.fail("schemactl cleanup --slot "+s.slot, 1, "in use")
}
