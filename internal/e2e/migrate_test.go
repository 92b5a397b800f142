package e2e

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// series changes the table that is being written, in every way that rows alone would not show.
var series = []string{
	"ALTER TABLE item ADD note text DEFAULT 'it''s; new', ADD added timestamptz NOT NULL DEFAULT now()",
	"ALTER TABLE item RENAME label TO title",
	"BEGIN;\nALTER TABLE item DROP spare;\nCOMMIT;",
	"ALTER TABLE item ALTER n TYPE bigint; ALTER TABLE item ALTER note TYPE varchar(80) USING note || random()",
	"ALTER TABLE item ADD token uuid NOT NULL DEFAULT gen_random_uuid(), ADD serial bigserial",
	`CREATE TABLE kind (id uuid DEFAULT gen_random_uuid(), n int);
	 INSERT INTO kind (n) SELECT generate_series(1, 50);
	 ALTER TABLE kind ADD PRIMARY KEY (id);
	 ALTER TABLE item ADD kind uuid;
	 UPDATE item SET kind = (SELECT id FROM kind WHERE kind.n = item.id);
	 ALTER TABLE item ADD FOREIGN KEY (kind) REFERENCES kind`,
	"UPDATE item SET n = n + 1; DELETE FROM item WHERE id > 100 AND random() < 0.5; INSERT INTO kind (n) VALUES (0)",
	"-- not in a transaction\nCREATE INDEX CONCURRENTLY item_n ON item (n);",
	`DO $$ BEGIN LOCK item; UPDATE item SET title = random(); ALTER TABLE item RENAME title TO caption; UPDATE item SET n = n + 1 WHERE id = 1; END $$`,
	`ALTER TABLE kind DROP CONSTRAINT kind_pkey CASCADE; UPDATE kind SET n = n + random() * 100; ALTER TABLE kind ADD PRIMARY KEY (id)`,
	`CREATE SCHEMA extra; SET search_path = extra, public; CREATE TABLE copy AS SELECT id, random() FROM item; /* no key; /* none */ ; */
	 CREATE FUNCTION twice(n int) RETURNS int LANGUAGE sql BEGIN ATOMIC SELECT CASE WHEN n > 0 THEN 2 * n END; END; CREATE TYPE mood AS ENUM ('a')`,
	"ALTER TYPE extra.mood ADD VALUE 'b'",
	"CREATE TABLE daily (id int PRIMARY KEY, m extra.mood DEFAULT 'b') PARTITION BY LIST (id); CREATE TABLE daily_1 PARTITION OF daily DEFAULT; INSERT INTO daily VALUES (1)",
	"DROP INDEX CONCURRENTLY item_n",
}

func TestWorkersFollowMigrationsUnderLoad(t *testing.T) {
	t.Parallel()
	for _, kills := range []bool{false, true} {
		t.Run("kills="+strconv.FormatBool(kills), func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, everyTable, "CREATE TABLE item (id int PRIMARY KEY, n int, label text, spare int)", "CREATE TABLE log (id int)",
				"INSERT INTO item SELECT g, 0, 'label' FROM generate_series(1, 200) g")
			live, away := f.addWorker("live"), f.addWorker("away")
			pairs := []*supervised{supervise(f.shell, "pgcapture", "natspub"), supervise(live.shell, "natssub", "pgapply --batch-bytes 20000")}
			f.write("load.sql", "\\set id random(1, 300)\nBEGIN;\nINSERT INTO item (id, n) VALUES (:id, 0) ON CONFLICT (id) DO UPDATE SET n = item.n + 1;\n"+
				"INSERT INTO log VALUES (:id);\nCOMMIT;\n")
			load := f.start(`pgbench -n -c 1 -R 200 -T 600 -f load.sql "$WALPIPE_SOURCE"`)
			for _, up := range series {
				f.addMigration(up, "")
			}
			f.addMigration("ALTER TABLE item ADD brief int DEFAULT random() * 9", "ALTER TABLE item DROP brief")
			migrating := f.spawn("mkdir ready; for up in migrations/*.up.sql; do cp ${up%up.sql}* ready; schemactl migrate up ready; sleep 0.2; done; schemactl migrate down ready", nil, nil)
			if kills {
				t.Log(killUntil(rand.New(rand.NewPCG(3, 4)), pairs, func() bool { return !migrating.running() }), "kills")
			}
			if migrating.expect(0); !load.running() {
				t.Fatalf("the application failed:\n%s", load.stderr.String())
			}
			load.signal(syscall.SIGKILL)
			load.status()
			revive(pairs)
			live.db.awaitSameAs(f.main)
			away.run("natssub --until now | pgapply")
			for _, w := range []*worker{live, away} {
				w.db.await("SELECT count(*) FROM walpipe.migration", strconv.Itoa(len(series)+2))
				w.db.expectSameAs(f.main)
				w.expectSameSchema(f.main)
			}
			if status := away.run("schemactl migrate status migrations"); strings.Count(status, "applied") != len(series) || strings.Count(status, "pending") != 1 {
				t.Fatal(status)
			}
		})
	}
}

func TestSmallMigrationDoesNotResendALargeTable(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales)
	f.main.exec("INSERT INTO sale SELECT generate_series(1, 5000000)", "SELECT pg_drop_replication_slot('walpipe')")
	f.reconcile(everyTable)
	f.migrate("ALTER TABLE sale ADD seen timestamptz DEFAULT now(); UPDATE sale SET amount = 1 WHERE id = 77; DO $$ BEGIN DELETE FROM sale WHERE id = 78; END $$")
	f.expect(`pgcapture --until now | jq -r 'select(.table == "sale") | .action' | xargs`, "U D")
}

func TestMigrationFilesAreChecked(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales)
	f.expect("schemactl migrate new migrations Add notes", "migrations/001_add_notes.up.sql\nmigrations/001_add_notes.down.sql")
	f.fail("schemactl migrate up migrations", 1, "has no statement")
	f.write("migrations/001_add_notes.up.sql", "ALTER TABLE sale\nADD note text;\n")
	f.expect("schemactl migrate up migrations", "applied 001_add_notes (up)")
	f.write("migrations/001_add_notes.up.sql", "\ufeffALTER TABLE sale\r\nADD note text;\r\n")
	f.expect("schemactl migrate up migrations", "nothing to apply")
	for change, message := range map[string]string{
		"echo '-- more' >> 001_add_notes.up.sql":      "has been edited",
		"rm 001_*":                                    "its file is missing",
		"echo 'SELECT 1' > 01_other.up.sql":           "have the same number",
		"echo 'SELECT 1' > 000_early.up.sql":          "but the later 001_add_notes",
		"echo 'SELECT 1' > 003_third.up.sql":          "002 is missing",
		"echo 'SELECT 1' > 002_second.sql":            "is not named like",
		"echo 'SELECT 1; COMMIT' > 002_x.up.sql":      "cannot control it",
		`printf "SELECT 1;\nSELECT '" > 002_x.up.sql`: "002_x.up.sql, line 2: a quote or comment is not closed",
		"echo 'CREATE TABLE t (); CREATE INDEX CONCURRENTLY ON sale (note)' > 002_x.up.sql": "a migration of its own",
	} {
		f.fail("rm -rf copy; cp -r migrations copy; (cd copy; "+change+"); schemactl migrate up copy", 1, message)
	}
	f.main.expect("SELECT count(*) FROM walpipe.migration", "1")
}

func TestMigrationThatFailsOnMainChangesNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "tables: [{match: '*'}]", sales, "INSERT INTO sale VALUES (1, 0), (2, 0)")
	before := f.schemaOf(f.main)
	for sql, message := range map[string]string{
		"ALTER TABLE sale ADD note text;\nUPDATE sale\nSET nope = 1":                                "001_x.up.sql, line 3",
		"CREATE INDEX CONCURRENTLY ON sale (id); CREATE UNIQUE INDEX CONCURRENTLY ON sale (amount)": "is duplicated",
		"CREATE TABLE log (v int)": "public.log",
	} {
		f.write("migrations/001_x.up.sql", sql)
		f.fail("schemactl migrate up migrations", 1, message, "changed nothing")
	}
	holder := f.main.connect()
	_, err := holder.Exec(t.Context(), "BEGIN; SELECT FROM sale")
	must(t, err)
	f.write("migrations/001_x.up.sql", "ALTER TABLE sale ADD note text")
	f.fail("schemactl migrate up migrations --lock-timeout 50ms", 1, "lock timeout")
	f.main.exec("CREATE INDEX spare ON sale (amount)")
	f.write("migrations/001_x.up.sql", "DROP INDEX CONCURRENTLY spare")
	f.fail("schemactl migrate up migrations --lock-timeout 50ms", 1, "may be left invalid")
	f.main.expect("SELECT indisvalid FROM pg_index WHERE indexrelid = 'spare'::regclass", "f")
	must(t, holder.Close(t.Context()))
	if f.schemaOf(f.main) != before {
		t.Fatal("a failed migration changed the schema")
	}
	f.expect(`pgcapture --until now | jq -c 'select(.table)'`, "")
}

func TestMigrationThatFailsOnAWorkerResumesAfterTheFix(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales)
	w, other := f.addWorker("w"), f.addWorker("other")
	w.db.exec("CREATE TABLE note (mine int)")
	f.sell(1)
	f.migrate("ALTER TABLE sale ADD paid bool; CREATE TABLE note (id int PRIMARY KEY)")
	f.migrate("CREATE INDEX CONCURRENTLY by_amount ON sale (amount)")
	f.sell(2)
	f.sendDown()
	w.fail("natssub --until now | pgapply", 1, "migration 001_change (up) failed here", "already exists", "statement: CREATE TABLE note")
	w.db.expect("SELECT s FROM sale s", "(1,0)")
	// The index stands for a build that ended just before a kill.
	w.db.exec("DROP TABLE note", "CREATE INDEX by_amount ON sale (amount)")
	f.sendDown(w)
	w.db.expectSameAs(f.main)

	f.run("natssub --until now | cat > lines")
	other.fail("sed 's/ADD paid/ADD debt/' lines | pgapply", 1, "does not match its checksum")
	first := f.run(`jq -rs 'map(select(.action == "B"))[1] | .source + ":" + .position' lines`)
	other.fail("pgapply lines --skip "+first, 1, "does not follow the last one")
}

func TestMigrationThatDeadlocksIsRunAgain(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales, "INSERT INTO sale VALUES (1, 0)")
	w := f.addWorker("w")
	application := f.main.connect()
	// The session that looks for a deadlock first is its victim.
	_, err := application.Exec(t.Context(), "SET deadlock_timeout = '1min'; BEGIN; SELECT FROM sale")
	must(t, err)
	f.addMigration("UPDATE sale SET amount = amount + 1; ALTER TABLE sale ADD note text", "")
	migrating := f.start("schemactl migrate up migrations")
	f.main.await("SELECT count(*) FROM pg_locks WHERE NOT granted", "1")
	_, err = application.Exec(t.Context(), "UPDATE sale SET amount = amount + 10; COMMIT")
	must(t, err)
	if log := migrating.expect(0).stderr.String(); !strings.Contains(log, "deadlock") {
		t.Fatal(log)
	}
	f.sendDown(w)
	w.db.expect("SELECT s FROM sale s", "(1,11,)")

	f.main.exec("CREATE SEQUENCE tries")
	f.addMigration("SELECT nextval('tries'); DO $$ BEGIN RAISE deadlock_detected; END $$", "")
	f.fail("schemactl migrate up migrations", 1, "changed nothing", "LOCK the table first")
	f.main.expect("SELECT last_value FROM tries", "5")
}

func TestRoleNamedWalpipeMakesTablesWhereOthersDo(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales)
	f.main.exec("CREATE ROLE walpipe LOGIN SUPERUSER")
	asWalpipe := func(db *database) string { return strings.Replace(db.dsn, "postgres@", "walpipe@", 1) }
	f.run("schemactl snapshot snapshot")
	w := f.emptyNode(f.main.server, "shop")
	w.shell = w.with("WALPIPE_DB="+asWalpipe(w.db), "WALPIPE_TARGET="+asWalpipe(w.db))
	w.run("schemactl restore snapshot --node shop")
	f.migrate("CREATE TABLE first (id int PRIMARY KEY)")
	f.shell = f.with("WALPIPE_DB=" + asWalpipe(f.main))
	f.migrate("CREATE TABLE second (id int PRIMARY KEY)")
	f.sendDown(w)
	for _, db := range []*database{f.main, w.db} {
		db.expect("SELECT schemaname FROM pg_tables WHERE tablename IN ('first', 'second')", "public public")
	}
}
