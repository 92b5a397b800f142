package e2e

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/walpipe/walpipe/internal/testserver"
)

func TestFrozenMemberIsReplacedAndDoesNoHarmWhenItWakes(t *testing.T) {
	t.Parallel()
	s := newShell(t, audit).with("WALPIPE_KEYLESS=full")
	s.writeLanes("{match: audit, partitions: 4, key: id}")
	s.target.exec(`CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NEW; END';
		CREATE TRIGGER slow BEFORE INSERT ON audit FOR EACH ROW EXECUTE FUNCTION slow(); ALTER TABLE audit ENABLE ALWAYS TRIGGER slow`)
	s.run(createSlot)
	s.pipeline("pgcapture", withLanes)
	write := func() { s.source.exec("INSERT INTO audit SELECT g, 0 FROM generate_series(1, 40) g") }
	write()
	survivor := supervise(s, "natssub --group g", "pgapply")
	survivor.jobs[0].awaitLog("members=1 share=5")
	gate := s.target.connect()
	for _, fault := range []struct {
		signal syscall.Signal
		stages []int
	}{{syscall.SIGSTOP, []int{0, 1}}, {syscall.SIGSTOP, []int{1}}, {syscall.SIGKILL, []int{0, 1}}} {
		victim := supervise(s, "natssub --group g", "pgapply")
		victim.jobs[0].awaitLog("members=2 share=2")
		s.target.awaitSameAs(s.source)
		eventually(t, "the shares have settled", func() bool {
			log := survivor.jobs[0].stderr.String()
			return strings.Contains(log[strings.LastIndex(log, "members="):], "share=3")
		})

		// The victim stops inside its transaction, with the lock on its lanes.
		_, err := gate.Exec(context.Background(), "SELECT pg_advisory_lock(7)")
		must(t, err)
		write()
		s.target.await("SELECT count(*) FROM pg_locks WHERE objid = 7 AND NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())", "2")
		for _, stage := range fault.stages {
			victim.jobs[stage].signal(fault.signal)
		}
		stopped := time.Now()
		_, err = gate.Exec(context.Background(), "SELECT pg_advisory_unlock(7)")
		must(t, err)
		write()
		s.target.awaitSameAs(s.source)
		t.Logf("%v to stages %v: taken over in %s", fault.signal, fault.stages, time.Since(stopped))

		for _, stage := range victim.jobs {
			stage.signal(syscall.SIGCONT)
		}
		write()
		s.target.awaitSameAs(s.source)
		victim.jobs[0].signal(syscall.SIGTERM)
		victim.jobs[1].status()
		s.target.expectSameAs(s.source)
	}
}

func TestStandbyTakesOverAStreamWithoutPartitions(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run(createSlot)
	s.pipeline("pgcapture", "natspub")
	unheard := s.spawn("natssub --group unheard | cat", nil, nil) // as with a pgapply that is slow to start
	active := supervise(s, "natssub --group g", "pgapply")
	s.sell(1)
	s.target.await(saleIDs, "1")
	standby := supervise(s, "natssub --group g", "pgapply")
	standby.jobs[0].awaitLog("members=2 share=0")
	active.jobs[1].signal(syscall.SIGKILL)
	s.sell(2)
	s.target.await(saleIDs, "1 2")

	elsewhere := newDatabase(t, sharedTarget)
	elsewhere.exec(sales)
	supervise(s.with("WALPIPE_TARGET="+elsewhere.dsn), "natssub --group g", "pgapply")
	elsewhere.await(saleIDs, "1 2") // it does not stand by for another database's member

	// Its link to the database goes dead, with no word to either end.
	proxy, err := testserver.StartProxy(s.target.server.Port)
	must(t, err)
	defer proxy.Close()
	cutOff := supervise(s.with("WALPIPE_TARGET="+proxy.Route(s.target.dsn)), "natssub --group other", "pgapply")
	cutOff.jobs[0].awaitLog("members=1 share=1")
	standby.jobs[0].signal(syscall.SIGTERM)
	standby.jobs[1].status()
	supervise(s, "natssub --group other", "pgapply").jobs[0].awaitLog("members=2 share=0")
	proxy.BlackHole()
	s.sell(3)
	s.target.await(saleIDs, "1 2 3")
	if strings.Contains(cutOff.jobs[1].stderr.String(), "trying again") {
		t.Fatal("the member noticed its dead link, so this shows nothing")
	}
	s.fail("natssub --group g > file", 1, "a group needs sinks")
	unheard.expect(75, "a group needs sinks")
}

func TestConcurrentIndexBuildOutlastsItsMember(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales)
	f.writeLanes(salesInFour)
	w := f.addWorker("shop")
	f.pipeline("pgcapture", withLanes)
	f.sell(1)
	gate := w.db.connect()
	builder := supervise(w.shell, "natssub --group g", "pgapply")
	for i, index := range []string{"handed_over", "killed"} {
		w.db.awaitSameAs(f.main)
		_, err := gate.Exec(t.Context(), "BEGIN; LOCK sale IN ROW EXCLUSIVE MODE") // which a build waits for
		must(t, err)
		f.addMigration("CREATE INDEX CONCURRENTLY "+index+" ON sale (amount)", "")
		f.run("schemactl migrate up --lock-timeout 1h migrations")
		f.sell(2+2*i, 3+2*i)
		isValid := "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('" + index + "')"
		w.db.await(isValid, "f")

		builder.jobs[0].signal(syscall.SIGTERM) // its pgapply builds on
		if index == "killed" {
			builder.jobs[1].signal(syscall.SIGKILL) // and now only the server does
		}
		successor := supervise(w.shell, "natssub --group g", "pgapply")
		if index == "killed" {
			w.db.await("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'DROP INDEX%'", "1")
		} else {
			successor.jobs[1].awaitLog("trying again") // rather than end the builder's session, or keep a snapshot that the build waits for
		}
		_, err = gate.Exec(t.Context(), "COMMIT")
		must(t, err)
		w.db.awaitSameAs(f.main)
		w.db.expect(isValid, "t")
		if index != "killed" {
			builder.jobs[1].expect(0, "ran a statement of a migration")
		}
		builder = successor
	}
	w.expectSameSchema(f.main)
}
