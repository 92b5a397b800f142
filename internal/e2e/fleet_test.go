package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/internal/broker"
)

func TestWorkerFromASnapshotUnderLoadEndsIdentical(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales)
	f.run(`pgbench -qi "$WALPIPE_SOURCE"; schemactl reconcile topology.yaml`)
	f.pipeline("pgcapture", "natspub")
	load := f.start(`pgbench -n -c 2 -R 300 -T 600 "$WALPIPE_SOURCE"`)
	f.main.await("SELECT count(*) > 50 FROM pgbench_history", "t")
	w := f.addWorker("shop-1")
	w.db.expect(balanced, "t")
	w.pipeline("natssub", "pgapply")
	w.db.await("SELECT count(*) > "+f.main.value("SELECT count(*) FROM pgbench_history")+" FROM pgbench_history", "t")
	load.signal(syscall.SIGKILL)
	load.status()
	w.db.awaitSameAs(f.main)
	w.expectSameSchema(f.main)
}

func TestReconcileRoutesAddsAndRemoves(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "tables:\n  - {match: sale}\n  - {match: 'audit.*', to: [warehouse-*]}", sales, "CREATE SCHEMA audit",
		"CREATE TABLE audit.log (id int PRIMARY KEY)", "CREATE TABLE note (id int PRIMARY KEY)", "ALTER TABLE sale ADD FOREIGN KEY (amount) REFERENCES audit.log",
		"INSERT INTO audit.log VALUES (0)", "INSERT INTO note VALUES (5)", "INSERT INTO sale VALUES (1, 0)")
	f.shell = f.with("WALPIPE_NATS=" + startBroker(t, "").URL) // reconcile would name other tests' idle consumers
	f.expect("schemactl reconcile topology.yaml", "nothing to change")
	shop, warehouse := f.addWorker("shop-1"), f.addWorker("warehouse-1")
	const all = "SELECT 's' || id FROM sale UNION SELECT 'a' || id FROM audit.log UNION SELECT 'n' || id FROM note ORDER BY 1"
	f.main.exec("INSERT INTO audit.log VALUES (1)", "INSERT INTO note VALUES (6)")
	f.sendDown(shop, warehouse)
	shop.db.expect(all, "s1")
	warehouse.db.expect(all, "a0 a1 s1")

	f.write("topology.yaml", "tables:\n  - {match: sale, to: []}\n  - match: '*'")
	plan := lines("change audit.log: written by main, sent to every node", "add public.note: written by main, sent to every node",
		"remove public.sale: it is no longer replicated, and workers keep the rows that they have",
		"send the existing rows of audit.log", "send the existing rows of public.note")
	f.expect("WALPIPE_NATS= schemactl reconcile --dry-run topology.yaml", "would "+strings.ReplaceAll(plan, "\n", "\nwould "))
	f.expect("schemactl reconcile topology.yaml", plan)
	f.sell(2)
	f.sendDown(shop, warehouse)
	shop.db.expect(all, "a0 a1 n5 n6 s1")
	warehouse.db.expect(all, "a0 a1 n5 n6 s1")

	f.fail("pgcapture --table sale", 1, "is a main's")
	shop.fail("schemactl reconcile topology.yaml", 1, "is the worker shop-1")
}

func TestReconcileCleansUpOnlyItsOwn(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales, "CREATE PUBLICATION theirs")
	f.run("pgcapture --slot kept --until now; pgcapture --slot gone --until now")
	f.main.exec("SELECT pg_drop_replication_slot('gone')")
	own := startBroker(t, "")
	f.shell = f.with("WALPIPE_NATS=" + own.URL)
	f.run("natspub < /dev/null")
	f.start("natssub").awaitLog("following")
	conn, err := nats.Connect(own.URL)
	must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	must(t, err)
	for name, description := range map[string]string{"dead": broker.ReaderDescription, "theirs": ""} {
		_, err := js.CreateConsumer(t.Context(), f.stream, jetstream.ConsumerConfig{Durable: name, Description: description})
		must(t, err)
	}
	f.expect("schemactl reconcile topology.yaml", lines("drop publication gone, which no slot can read", "drop the idle consumer dead of stream "+f.stream))
	f.expect("schemactl reconcile topology.yaml", "nothing to change")
	f.main.expect("SELECT pubname FROM pg_publication ORDER BY 1", "kept kept_inserts theirs walpipe walpipe_inserts")
}

func TestTopologyErrorsNameTheLine(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, "CREATE TABLE log (v int)")
	for topology, message := range map[string]string{
		"tables:\n  - match: sale\n    writer: workers":    `line 3: unknown key "writer"`,
		"tables:\n  - match: sale\n    writers: shops":     `line 3: "shops" is not one of`,
		"tables:\n  - match: sale\n  - match: shop.*":      "line 3: no table matches shop.*",
		"tables:\n  - match: sale\n    to: [a b]":          `line 3: "a b" is not a node's name`,
		"tables:\n  - match: sale\n    to:":                "line 3: expected a pattern",
		"tables:\n  - match: sale\n    match: log":         `line 3: "match" is given twice`,
		"tables:\n  - match: *.sale":                       "needs quotes",
		"tables:\n  - match: sale\n---\ntables: []":        "second YAML document",
		"tables:\r\n  - match: sale\r\n  - match: log\r\n": "keyless",
	} {
		s.write("topology.yaml", topology)
		s.fail("schemactl reconcile topology.yaml", 1, message)
	}
	s.source.expect(leftovers+" + (SELECT count(*) FROM pg_namespace WHERE nspname = 'walpipe')", "0")
}

func TestRestoreRefusals(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales, "INSERT INTO sale VALUES (1, 0)",
		"CREATE FUNCTION slow(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN (SELECT 1 FROM pg_advisory_xact_lock_shared(7))", "CREATE INDEX ON sale (slow(id))")
	f.run("schemactl snapshot snapshot")
	f.fail("schemactl snapshot snapshot", 1, "is not empty")
	w := f.emptyNode(sharedTarget, "w").with("WALPIPE_NODE=w")
	for damage, message := range map[string]string{
		"echo x >> $(ls copy/dump/*.dat.* | head -n 1)":     "does not match its checksum",
		"rm copy/dump/toc.dat":                              "is missing",
		`sed -i 's|"position": "0/|&1|' copy/manifest.json`: "manifest.json does not match",
		"mv copy/manifest.json copy/unfinished":             "not a finished snapshot",
	} {
		w.fail("rm -rf copy; cp -r snapshot copy; "+damage+"; schemactl restore copy", 1, message)
	}
	w.fail("schemactl restore snapshot --max-age 1ms", 1, "--max-age")
	f.fail("schemactl restore snapshot --node w", 1, "not empty")

	f.sell(2)
	f.run("pgcapture --until now > /dev/null --ack write")
	f.sell(3)
	f.sendDown()
	w.fail("schemactl restore snapshot", 1, "older than what stream "+f.stream+" still holds")

	// The index cannot be built while the lock is held.
	half := f.emptyNode(sharedTarget, "half")
	_, err := half.db.connect().Exec(t.Context(), "SELECT pg_advisory_lock(7)")
	must(t, err)
	restore := half.with("WALPIPE_NATS=").start("schemactl restore snapshot --node half")
	half.db.await("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'", "1")
	restore.signal(syscall.SIGKILL)
	half.fail("natssub --until now | pgapply", 1, "has not finished")
	half.with("WALPIPE_NATS=").fail("schemactl restore snapshot --node half", 1, "has not finished")
}

func TestSnapshotCreatesItsSlotAndTakesFilters(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.source.exec(sales, "CREATE TABLE secret (id int PRIMARY KEY)", "INSERT INTO secret VALUES (7)", "INSERT INTO sale VALUES (1, 0)")
	// The wrapper shows that no password is among pg_dump's arguments.
	s.write("bin/pg_dump", "#!/bin/sh\necho \"$@\" >> "+s.dir+"/arguments\nexec "+sharedSource.Bin("pg_dump")+" \"$@\"\n")
	s.run(`chmod +x bin/pg_dump; PATH="$PWD/bin:$PATH" schemactl --db "${WALPIPE_DB/postgres@/postgres:hunter2@}&password=hunter2" snapshot snapshot --exclude secret`)
	s.expect("grep -c -e --snapshot arguments; grep -c hunter2 arguments || true", "1\n0")
	s.source.exec("INSERT INTO secret VALUES (8)", "INSERT INTO sale VALUES (2, 0)")
	s.run(`schemactl --db "$WALPIPE_TARGET" restore snapshot --node copy; pgcapture --until now | pgapply`)
	s.target.expect("SELECT id FROM sale UNION ALL SELECT id FROM secret", "1 2")
	s.with("WALPIPE_SLOT=").fail("pgcapture --snapshot --until now | pgapply", 1, "takes lines from "+s.slot)
}

func TestFilteredWorkerIgnoresTheOtherTables(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales, "CREATE TABLE big (id int PRIMARY KEY)", "INSERT INTO big VALUES (7)")
	f.run("schemactl snapshot snapshot --table sale")
	w := f.addWorker("small")
	f.main.exec("UPDATE big SET id = 8", "INSERT INTO sale VALUES (1, 0)")
	f.sendDown(w)
	w.db.expect("SELECT id FROM sale UNION ALL SELECT id FROM big", "1")
}

func TestResyncCarriesEveryCase(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"text_and_bytes", "identifiers", "few_columns", "user_types", "generated_columns", "partitions", "foreign_keys"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, everyTable, sales, "ALTER TABLE sale RENAME TO first", "ALTER INDEX sale_pkey RENAME TO first_pkey")
			f.loadCase(name, "schema.sql", f.main)
			f.reconcile(everyTable)
			w := f.addWorker("w")
			f.loadCase(name, "changes.sql", f.main)
			f.sendDown(w)
			w.db.exec("SET session_replication_role = replica", `DO $$ DECLARE t text; BEGIN FOR t IN SELECT oid::regclass FROM pg_class
				WHERE relkind = 'r' AND oid >= 16384 AND relnamespace <> 'walpipe'::regnamespace LOOP EXECUTE 'DELETE FROM ' || t; END LOOP; END $$`,
				"INSERT INTO first VALUES (1, 1)")
			f.run("schemactl resync '*'")
			f.sendDown(w)
			w.db.expectSameAs(f.main)
		})
	}
}

func TestAlterOutsideAMigrationStopsTheWorkerUntilItIsFixed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, "CREATE TABLE sale (id int PRIMARY KEY, amount numeric(5, 1), old text)")
	w := f.addWorker("w")
	for i, c := range []struct{ alter, message string }{
		{"ADD note text DEFAULT 'n'", `no column "note"`},
		{"ALTER amount TYPE numeric(9, 3)", `column "amount" is numeric(9,3) on main and numeric(5,1) here`},
		{"DROP old", `main's table has no column "old"`},
	} {
		f.main.exec("ALTER TABLE sale "+c.alter, "INSERT INTO sale (id, amount) VALUES ("+string(rune('1'+i))+", 1.234)")
		f.sendDown()
		w.fail("natssub --until now | pgapply", 1, "public.sale", c.message)
		w.db.exec("ALTER TABLE sale " + c.alter)
		f.sendDown(w)
		w.db.expectSameAs(f.main)
	}
}

func TestOrdinaryRoleCannotMakeAWorkerRunSQL(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales, "CREATE ROLE app LOGIN", "ALTER TABLE sale OWNER TO app",
		"ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO PUBLIC")
	f.main.exec("ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM app; ALTER DEFAULT PRIVILEGES REVOKE ALL ON SCHEMAS FROM PUBLIC")
	w := f.addWorker("w")
	f.migrate("CREATE TABLE real (id int PRIMARY KEY)")
	genuine := f.run(`pgcapture --until now | tee lines | grep '"schema":"walpipe"' | sed 's/real/fake/'`)
	app := &database{t: t, dsn: strings.Replace(f.main.dsn, "postgres@", "app@", 1)}
	for _, sql := range []string{
		"INSERT INTO walpipe.migration SELECT * FROM walpipe.migration", "INSERT INTO walpipe.command (kind, body) VALUES ('step', '{}')",
		"SELECT walpipe.send('step', '{}', NULL)", "UPDATE walpipe.topology SET writable = true", "ALTER TABLE sale SET SCHEMA walpipe",
	} {
		if err := app.try(sql); err == nil || !strings.Contains(err.Error(), "permission denied") {
			t.Errorf("%s: %v", sql, err)
		}
	}
	app.exec("SELECT pg_logical_emit_message(t, 'walpipe', $$\n" + genuine + "\n$$) FROM unnest('{t,f}'::bool[]) t")
	f.sendDown(w)
	w.db.expect("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1", "real sale")

	// Nor does main obey such lines, or a plain database unless it is told to.
	f.target.exec(sales)
	f.fail("pgapply lines", 1, "--run-migrations")
	f.target.expect("SELECT to_regclass('real')", "")
	f.run("pgapply --run-migrations lines")
	f.target.expect("SELECT to_regclass('real')", "\"real\"")

	squatted := newShell(t, sales)
	role := uniqueName("app")
	squatted.source.exec("CREATE ROLE "+role, "CREATE SCHEMA walpipe AUTHORIZATION "+role)
	squatted.write("topology.yaml", everyTable)
	squatted.fail("schemactl reconcile topology.yaml", 1, "ordinary role")
}
