package e2e

import (
	"testing"
)

func TestTriggersThatChangeTheirOwnTableKeepTheirOrder(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, "CREATE TABLE sale (id int PRIMARY KEY, amount int, total int)",
		`CREATE FUNCTION total() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			UPDATE public.sale SET total = coalesce(total, 0) + NEW.amount WHERE id >= NEW.id; DELETE FROM public.sale WHERE id = NEW.id + 7; RETURN NULL; END $$`,
		`CREATE TRIGGER " first" AFTER INSERT OR UPDATE OF amount ON sale FOR EACH ROW EXECUTE FUNCTION total()`)
	w := f.addWorker("w")
	w.db.exec("INSERT INTO sale VALUES (1, 10), (2, 20), (3, 30), (8, 80)", "UPDATE sale SET amount = amount + 1; UPDATE sale SET amount = 5 WHERE id = 1")
	written := w.db.digest()
	f.exchange(w)
	if f.expect("schemactl parked list", ""); f.main.digest() != written {
		t.Fatalf("main has %s", f.main.value("SELECT s FROM sale s"))
	}
}

func TestRetryNeverMeetsSomebodyElsesRow(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales)
	w := f.addWorker("w")
	f.sell(1)
	w.db.exec("INSERT INTO sale VALUES (1, 5)", "UPDATE sale SET amount = 6")
	f.exchange(w)
	f.fail("schemactl parked retry", 1, "sale_pkey", "builds on")
	f.main.expect("SELECT amount FROM sale", "0")
	f.main.exec("UPDATE sale SET id = 2")
	f.expect("schemactl parked retry", "applied 1\napplied 2")
	f.main.expect("SELECT amount FROM sale ORDER BY id", "6 0")
}

func TestPendingWritesMeetMigrations(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ migration, applied, parked string }{
		"backfill, then NOT NULL": {"ALTER TABLE sale ADD unit text; UPDATE sale SET unit = 'EUR'; ALTER TABLE sale ALTER unit SET NOT NULL, ALTER unit SET DEFAULT 'EUR'", "0 12", "0"},
		"check":                   {"ALTER TABLE sale ADD CHECK (amount < 10)", "0", "1"},
		"foreign key":             {"CREATE TABLE known (id int PRIMARY KEY); INSERT INTO known VALUES (0); ALTER TABLE sale ADD FOREIGN KEY (amount) REFERENCES known", "0", "1"},
		"concurrent unique index": {"CREATE UNIQUE INDEX CONCURRENTLY ON sale ((amount % 12))", "0", "1"},
		"new meaning":             {"ALTER TABLE sale ALTER amount TYPE bigint USING amount * 100", "0", "1"},
		"name used again":         {"ALTER TABLE sale RENAME TO old; CREATE TABLE sale (LIKE old INCLUDING ALL)", "", "1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newWritableFleet(t, sales, "INSERT INTO sale VALUES (1, 0)")
			w := f.addWorker("w")
			w.db.exec("INSERT INTO sale VALUES (2, 12)")
			f.migrate(c.migration)
			f.sendDown(w)
			f.exchange(w)
			f.main.expect("SELECT amount FROM sale ORDER BY id", c.applied)
			f.main.expect(parkedCount, c.parked)
		})
	}
}

func TestPendingWriteMeetsAMigrationThatRanWhileItsTableWasMainsAlone(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales)
	w := f.addWorker("w")
	w.db.exec("INSERT INTO sale VALUES (1, 12)")
	f.reconcile(everyTable)
	f.migrate("ALTER TABLE sale ALTER amount TYPE bigint USING amount * 100")
	f.reconcile(writable)
	f.exchange(w)
	f.main.expect(parkedCount, "1")
}

func TestTablesThatWorkersCannotWriteSafelyAreRefused(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, comments, "CREATE TABLE receipt (id uuid PRIMARY KEY, number serial)")
	for sql, message := range map[string]string{
		"CREATE TABLE seat (id int PRIMARY KEY, number int UNIQUE DEFERRABLE)":                                                           "deferrable",
		"CREATE TABLE reply (id uuid PRIMARY KEY, comment int REFERENCES comment)":                                                       "ALTER comment TYPE bigint",
		"CREATE UNIQUE INDEX CONCURRENTLY ON receipt (number)":                                                                           "too small",
		"CREATE TABLE log (v int); ALTER TABLE log REPLICA IDENTITY FULL":                                                                "no primary key",
		"CREATE TABLE far (id bigint GENERATED ALWAYS AS IDENTITY (START 1125899906842624) PRIMARY KEY); INSERT INTO far DEFAULT VALUES": "values that workers draw",
	} {
		f.write("migrations/001_x.up.sql", sql)
		f.fail("schemactl migrate up migrations", 1, message)
	}

	// What is done by hand shows in status, and its fix can be followed.
	const problems = "(schemactl status --nats= || true) | grep -c "
	f.main.exec("SELECT setval('comment_id_seq', 1125899906842624)")
	f.expect(problems+"'values that workers draw'", "1")
	f.main.exec("SELECT setval('comment_id_seq', 1)", "CREATE UNIQUE INDEX receipt_number_idx ON receipt (number)")
	f.expect(problems+"'too small'", "1")
	f.write("migrations/001_x.up.sql", "ALTER TABLE receipt ALTER number TYPE bigint; ALTER SEQUENCE receipt_number_seq AS bigint NO MAXVALUE")
	f.run("schemactl migrate up migrations")
}

func TestLocalRowsAreNotErasedWhenTheirTableJoins(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "tables: [{match: price}]", sales, prices)
	w := f.addWorker("w")
	const without, with = "tables: [{match: price}]", "tables: [{match: price}, {match: sale}]"
	expectStop := func(table, ids string) {
		t.Helper()
		f.sendDown()
		w.fail("natssub --until now | pgapply", 1, "public.sale joins the topology")
		w.db.expect("SELECT id FROM "+table+" ORDER BY 1", ids)
		w.db.exec(behindItsBack, "DELETE FROM "+table)
		w.run("natssub --until now | pgapply")
	}
	w.db.exec("INSERT INTO sale VALUES (1, 1)")
	f.reconcile("tables: [{match: price}, {match: sale, to: other}]")
	f.sendDown(w)
	f.sell(2)
	f.reconcile(with)
	expectStop("sale", "1")

	// A table that comes back is overwritten only if nobody wrote to it meanwhile.
	f.reconcile(without)
	f.sell(3)
	f.reconcile(with)
	f.reconcile(without)
	f.sendDown(w)
	w.db.exec("INSERT INTO sale VALUES (4, 4)")
	f.reconcile(with)
	expectStop("sale", "2 3 4")
	w.db.expect(saleIDs, "2 3")

	f.migrate("CREATE TABLE draft (id int PRIMARY KEY)")
	f.sendDown(w)
	w.db.exec("INSERT INTO draft VALUES (5)")
	f.migrate("DROP TABLE sale; ALTER TABLE draft RENAME TO sale")
	expectStop("draft", "5")
}

func TestLockOnMainHoldsUpOnlyTheWorkerThatNeedsIt(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales, comments, "INSERT INTO sale VALUES (1, 0)")
	a, b := f.addWorker("a"), f.addWorker("b")
	holder := f.main.connect()
	_, err := holder.Exec(t.Context(), "BEGIN; SELECT FROM sale FOR UPDATE")
	must(t, err)
	a.db.exec("UPDATE sale SET amount = 1")
	a.run("outboxrelay --until now | " + publishUp)
	b.db.exec("INSERT INTO comment (body) VALUES ('b')")
	f.connect(a, b)
	f.main.await("SELECT body FROM comment", "b")
	must(t, holder.Close(t.Context()))
	f.main.await("SELECT amount FROM sale", "1")
}

func TestPendingWritesLeaveNoForeignKeyUnvalidated(t *testing.T) {
	t.Parallel()
	const add = "ALTER TABLE sale ADD CONSTRAINT known FOREIGN KEY (amount) REFERENCES kind"
	for name, c := range map[string]struct{ pending, migration, meanwhile string }{
		"orphan":          {"INSERT INTO sale VALUES (2, 12)", add, "1 2"},
		"deleted parent":  {"DELETE FROM kind", add, "1"},
		"validated later": {"INSERT INTO sale VALUES (2, 12)", add + " NOT VALID; ALTER TABLE sale VALIDATE CONSTRAINT known", "1 2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newWritableFleet(t, "CREATE TABLE sale (id int PRIMARY KEY, amount int, twice int GENERATED ALWAYS AS (2 * amount) STORED)",
				"CREATE TABLE kind (id int PRIMARY KEY)", "INSERT INTO kind VALUES (0); INSERT INTO sale VALUES (1, 0)")
			w := f.addWorker("w")
			w.db.exec(c.pending)
			f.migrate(c.migration)
			f.sendDown(w)
			w.db.expect("SELECT id FROM sale ORDER BY 1", c.meanwhile)
			f.exchange(w)
			f.main.expect(parkedCount, "1")
			w.expectSameSchema(f.main)
		})
	}
}

func TestForeignKeyToATableThatAWorkerDoesNotGetStaysUnvalidated(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "tables: [{match: price, to: [other]}, {match: sale, writers: workers}]", sales, prices,
		"INSERT INTO price VALUES (0); INSERT INTO sale VALUES (1, 0)")
	w := f.addWorker("w")
	w.db.exec("INSERT INTO sale VALUES (2, 0)")
	f.migrate("ALTER TABLE sale ADD CONSTRAINT known FOREIGN KEY (amount) REFERENCES price")
	f.sendDown(w)
	w.db.expect("SELECT convalidated FROM pg_constraint WHERE conname = 'known'", "f")
	w.db.expect(saleIDs, "1 2")
}
