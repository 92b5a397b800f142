package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	// Each sale has a large value that updates leave out, so a row that moves cannot be rebuilt from its line.
	bulkySales = "CREATE TABLE sale (id int PRIMARY KEY, amount int, note text); ALTER TABLE sale ALTER note SET STORAGE EXTERNAL"
	audit      = "CREATE TABLE audit (id int, at int)"
	// saleLoad moves keys between partitions, swaps them, and now and then empties the table.
	saleLoad = `\set id random(1, 60)
\set other random(1, 60)
\set pick random(1, 400)
BEGIN;
INSERT INTO sale (id, amount, note) VALUES (:id, 0, repeat(md5(:id::text), 80)) ON CONFLICT (id) DO UPDATE SET amount = sale.amount + 1;
INSERT INTO audit VALUES (:id, :pick);
\if :pick = 1
TRUNCATE sale;
\elif :pick < 20
UPDATE sale SET id = -1 WHERE id = :id;
UPDATE sale SET id = :id WHERE id = :other;
UPDATE sale SET id = :other WHERE id = -1;
\elif :pick < 60
DELETE FROM sale WHERE id = :other;
\endif
COMMIT;
`
	auditStream = ` --stream "A$WALPIPE_STREAM"`
	withLanes   = "natspub --lanes lanes.yaml"
)

// writeLanes takes the rules in YAML's flow style, with $A for the audit stream's name.
func (s *shell) writeLanes(rules ...string) {
	s.write("lanes.yaml", strings.ReplaceAll("lanes: ["+strings.Join(rules, ",\n")+"]\n", "$A", "A"+s.stream))
}

const (
	salesInFour = "{match: sale, partitions: 4, key: id}"
	auditApart  = "{match: audit, stream: $A, max_age: 90d}"
)

func (s *shell) startSaleLoad(rate int) *job {
	s.write("load.sql", saleLoad)
	return s.start(fmt.Sprintf(`pgbench -n -R %d -T 600 -f load.sql "$WALPIPE_SOURCE"`, rate))
}

func (j *job) stopLoad() {
	j.t.Helper()
	if !j.running() {
		j.t.Fatalf("the application failed:\n%s", j.stderr.String())
	}
	j.signal(syscall.SIGKILL)
	j.status()
}

func TestEveryWayToScaleOutFollowsMigrationsUnderLoadAndKills(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		rules   []string
		publish string
		readers []string
	}{
		"streams":    {[]string{auditApart, "{match: sale, stream: $A, partitions: 3, key: id}"}, withLanes, []string{"natssub", "natssub" + auditStream}},
		"partitions": {[]string{salesInFour}, withLanes, []string{"natssub"}},
		"group":      {[]string{salesInFour, auditApart}, withLanes, []string{"natssub --group g", "natssub --group g", "natssub" + auditStream}},
		"events":     {nil, "natspub --events", []string{"natssub"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, everyTable, bulkySales, audit, "INSERT INTO sale VALUES (1, 0)")
			f.writeLanes(c.rules...)
			w := f.addWorker("shop")
			pairs := []*supervised{supervise(f.shell, "pgcapture", c.publish+" --hold 1s")}
			for _, reader := range c.readers {
				pairs = append(pairs, supervise(w.shell, reader, "pgapply"))
			}
			load := f.startSaleLoad(100)
			f.addMigration("LOCK sale, audit; ALTER TABLE sale ADD tax float8 DEFAULT random(); UPDATE sale SET amount = amount + 1; ALTER TABLE audit RENAME at TO pick", "")
			f.addMigration("LOCK sale, audit; INSERT INTO audit SELECT g, 0 FROM generate_series(1, 20000) g; ALTER TABLE sale ALTER id TYPE bigint; ALTER TABLE audit ADD why text", "")
			migrating := f.spawn("mkdir ready; for up in migrations/*.up.sql; do sleep 2; cp $up ready; schemactl migrate up ready; done; sleep 2", nil, nil)
			r, kills := rand.New(rand.NewPCG(5, 6)), 0
			for ; migrating.running() || kills < 12; kills++ {
				time.Sleep(time.Duration(r.IntN(900)) * time.Millisecond) // long enough for a group to form now and then
				victim := pairs[r.IntN(len(pairs))].jobs[r.IntN(2)]
				victim.signal(syscall.SIGKILL)
				victim.status()
				revive(pairs)
			}
			migrating.expect(0)
			load.stopLoad()
			const rows = "SELECT count(*) FROM audit"
			eventually(t, "the worker has main's rows", func() bool {
				revive(pairs)
				return w.db.value(rows) == f.main.value(rows) && w.db.digest() == f.main.digest() // which could deadlock with a migration
			})
			w.expectSameSchema(f.main)

			supervise(w.shell, relayUp, publishUp)
			supervise(f.with("WALPIPE_TARGET="+f.main.dsn), "natssub"+up, "pgapply")
			f.main.await("SELECT count(*) FROM walpipe.worker", "1")
			verifying := f.start("schemactl verify")
			eventually(t, "verify has ended", func() bool { revive(pairs); return !verifying.running() })
			verifying.expect(0)
			w.run("schemactl status")
		})
	}
}

func TestStreamsHaveTheirOwnRetentionAndHoldUpNoOther(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales, audit)
	f.writeLanes(auditApart)
	w := f.addWorker("shop")
	f.main.exec("INSERT INTO sale VALUES (1, 0); INSERT INTO audit VALUES (1, 0)")
	f.run("pgcapture --until now | "+withLanes, "max_age=2160h", "max_age=336h")
	const tables = ` --until now | jq -r '.table // empty' | xargs`
	f.expect("natssub"+tables, "sale")
	f.expect("natssub"+auditStream+tables, "audit")

	w.run("natssub --until now | pgapply")
	w.db.expect(saleIDs, "1")
	if out := w.fail("schemactl status", 1).stdout.String(); !strings.Contains(out, "nothing has been applied of the lanes A"+f.stream+"/audit") {
		t.Fatalf("status does not miss the audit stream:\n%s", out)
	}

	// Only a migration waits for the other stream, in a pipe and from a file.
	f.migrate("INSERT INTO audit VALUES (2, 0); ALTER TABLE audit ADD why text")
	f.run("pgcapture --until now | " + withLanes + "; natssub --until now > down.jsonl")
	w.fail("pgapply down.jsonl", 75, "must wait until")
	sub, apply := w.pipeline("natssub --until now", "pgapply")
	sub.awaitLog("waiting until the database has applied another lane")
	w.run("natssub --until now" + auditStream + " | pgapply")
	sub.expect(0)
	apply.expect(0)
	w.db.expectSameAs(f.main)

	// A database that wants the one table gets the migration's rows too.
	f.target.exec(audit)
	f.run("natssub --until now --alone" + auditStream + " | pgapply")
	f.target.expect("SELECT id FROM audit ORDER BY 1", "1 2")
}

func TestExpiredLaneIsAGap(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales, audit)
	w := f.addWorker("shop")
	f.auditAndSplit(1, auditApart)
	f.expireAudit()
	f.auditAndSplit(2, auditApart)
	w.run("natssub --until now | pgapply")
	w.fail("natssub --until now"+auditStream+" | pgapply", 1, "gap in walpipe@")
	w.db.expect("SELECT count(*) FROM audit", "0")
}

func TestWorkersWriteTablesThatHaveLanes(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales)
	f.writeLanes("{match: sale, stream: $A, partitions: 2, key: id}")
	f.shell = f.with("WALPIPE_LANES=lanes.yaml")
	a, b := f.addWorker("a"), f.addWorker("b")
	supervise(f.shell, "pgcapture", "natspub")
	supervise(f.shell, "natssub"+up, "pgapply")
	for _, w := range []*worker{a, b} {
		w.db.exec("INSERT INTO sale SELECT g, " + fmt.Sprint(int(w.name[0])) + " FROM generate_series(1, 9) g") // one of them is parked
		supervise(w.shell, "natssub", "pgapply")
		supervise(w.shell, "natssub"+auditStream, "pgapply")
		supervise(w.shell, relayUp, "env -u WALPIPE_LANES "+publishUp)
	}
	for i := range 30 {
		[]*database{a.db, b.db, f.main}[i%3].exec(fmt.Sprintf("UPDATE sale SET amount = %d WHERE id = %d", i, i%4))
	}
	for _, w := range []*worker{a, b} {
		w.db.await(drained, "0")
	}
	a.db.awaitSameAs(f.main)
	b.db.awaitSameAs(f.main)
}

func TestPartitionsRefuseAnIndexThatOrderMattersTo(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, "CREATE UNIQUE INDEX amounts ON sale (amount)")
	s.writeLanes(salesInFour)
	s.source.exec("INSERT INTO sale SELECT g, g FROM generate_series(1, 400) g")
	s.run("pgcapture --snapshot --until now | " + withLanes)
	s.expect(`natssub --until now | jq -s '[foreach .[] as $l (""; $l.source // .; if $l.table then . else empty end)] | group_by(.) | map(length > 70) | all and length == 4'`, "true")
	s.fail("natssub --until now | pgapply", 1, "unique index public.amounts")
	s.target.exec("DROP INDEX amounts")
	s.run("natssub --until now | pgapply")
	s.target.expectSameAs(s.source)
}

func TestLanesFileNamesItsMistakes(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for rule, cause := range map[string]string{
		"{match: sale, partitions: 4}":             `needs a "key"`,
		"{match: sale, partitions: 65, key: id}":   "from 1 to 64",
		"{match: sale, partitions: 2, key: 'a,b'}": "as a list",
		"{stream: X}":                             `no "match"`,
		"{match: sale, max_age: 1d}":              "natspub's flags",
		"{match: sale, stream: a.b}":              "letters, digits",
		"{match: sale, stream: X, max_age: soon}": "not an age",
		"{match: sale, streams: X}":               "unknown key",
	} {
		s.writeLanes(auditApart, rule)
		s.fail(withLanes+" < /dev/null", 1, "lanes.yaml, line 2", cause)
	}
}
