package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

// codeOf returns a page's code blocks of one language.
func codeOf(t *testing.T, page, language string) (blocks []string) {
	text, err := os.ReadFile("../../docs/" + page)
	must(t, err)
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, block[1])
	}
	return blocks
}

func TestTutorialRunsAsWritten(t *testing.T) {
	t.Parallel()
	server := ownPostgres(t)
	s := newShellOn(t, server, sharedTarget).with("PGHOST=127.0.0.1", "PGUSER=postgres", fmt.Sprint("PGPORT=", server.Port),
		"WALPIPE_NATS="+startBroker(t, "").URL, "WALPIPE_SLOT=walpipe", "WALPIPE_STREAM=DOWN")
	out := s.run(strings.Join(codeOf(t, "tutorial.md", "sh"), ""))
	for _, want := range []string{"275", "shop-1: matches main", "dropped slot walpipe"} {
		if !strings.Contains(out, want) {
			t.Errorf("the output lacks %q:\n%s", want, out)
		}
	}
}

func TestCookbookRunsAsWritten(t *testing.T) {
	t.Parallel()
	s := newShellOn(t, ownPostgres(t), sharedTarget, "CREATE TABLE sale (id int PRIMARY KEY, amount int, email text)").
		with("WALPIPE_SLOT=", "WALPIPE_NATS="+startBroker(t, "").URL)
	s.target.exec("CREATE TABLE sale_copy (LIKE sale)")
	var recipes []string
	for _, block := range codeOf(t, "cookbook.md", "sh") {
		recipes = append(recipes, strings.Split(block, "\n\n")...)
	}
	objects, stream, waiting, positions, keep, replay, until, rename, mask := recipes[0], recipes[1], recipes[2], recipes[3], recipes[4], recipes[5], recipes[6], recipes[7], recipes[8]
	s.run(keep)
	s.source.exec("INSERT INTO sale VALUES (1, 5, 'a@b')", "INSERT INTO sale VALUES (2, 6, 'c@d')")
	s.expect(waiting+" | xargs", "2 sale")
	s.run(keep)
	s.with("POSITION=" + strings.Fields(s.run(positions))[2]).run(until)
	s.target.expect(saleIDs, "1")
	s.run(replay + "\n" + rename)
	s.target.expect("SELECT email FROM sale JOIN sale_copy USING (id, email) ORDER BY id", "a@b c@d")
	s.target.exec("TRUNCATE sale")
	s.run(mask)
	s.target.expect("SELECT s FROM sale s ORDER BY id", "(1,5,) (2,6,)")

	s.run("natspub --stream DOWN monday.jsonl")
	s.expect(strings.Replace(stream, "--from now", "--until now", 1)+" | wc -l", "2")
	s.expect(strings.Replace(objects, "pgcapture |", "pgcapture --snapshot --until now |", 1)+" | sed -n 1p", `{"action":"I","table":"sale","id":1,"amount":5,"email":"a@b"}`)
}

func TestRunbookLostBroker(t *testing.T) {
	t.Parallel()
	server := startBroker(t, "")
	f := newWritableFleet(t, comments)
	f.shell = f.with("WALPIPE_NATS=" + server.URL)
	w := f.addWorker("w")
	pairs := f.connect(w)
	f.awaitWorkers(1)
	server.Kill()
	must(t, os.RemoveAll(server.StoreDir))
	f.main.exec("INSERT INTO price VALUES (1)")
	w.db.exec("INSERT INTO comment (body) VALUES ('offline')")
	must(t, server.Start())
	eventually(t, "both directions have healed", func() bool {
		revive(pairs)
		return w.db.value("SELECT count(*) FROM price") == "1" && f.main.value("SELECT body FROM comment") == "offline"
	})
}

func TestRunbookFailover(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales)
	primary := f.main.server
	w := f.addWorker("w")
	standby, err := primary.StartStandby()
	must(t, err)
	t.Cleanup(standby.Close)
	next := &database{t, standby, f.main.name, standby.DSN(f.main.name)}
	if primary.Version() >= 17 {
		f.main.exec("SELECT pg_create_physical_replication_slot('standby')", "ALTER SYSTEM SET synchronized_standby_slots = standby", "SELECT pg_reload_conf()")
		next.exec("ALTER SYSTEM SET primary_slot_name = standby", "ALTER SYSTEM SET sync_replication_slots = on",
			"ALTER SYSTEM SET primary_conninfo = '"+primary.DSN("postgres")+"'", "SELECT pg_reload_conf()")
		eventually(t, "the standby has the slot", func() bool {
			f.main.exec("SELECT pg_log_standby_snapshot()")
			f.run("pgcapture --until now | natspub --hold 0s")
			return next.value("SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary") == "1"
		})
	}
	w.db.exec("INSERT INTO sale VALUES (1, 0)")
	f.exchange(w)
	f.sell(2)
	w.db.exec("INSERT INTO sale VALUES (3, 0)")
	next.await(saleIDs, "1 2")
	must(t, primary.Stop("immediate"))
	must(t, standby.Promote())
	f.shell, f.main = f.with("WALPIPE_SOURCE="+next.dsn, "WALPIPE_TARGET="+next.dsn, "WALPIPE_DB="+next.dsn), next
	if primary.Version() < 17 {
		f.fail("schemactl reconcile topology.yaml; pgcapture --until now | natspub", 1, "gap in")
		w.run("outboxrelay --until now > unsent.jsonl")
		f.run("pgapply --no-position unsent.jsonl")
	} else {
		f.exchange(w)
	}
	next.expect(saleIDs, "1 2 3")
}

func TestRunbookMajorUpgrade(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales)
	old, w := f.main.server, f.addWorker("w")
	w.db.exec("INSERT INTO sale VALUES (1, 0)")
	f.exchange(w)
	f.sell(2)
	f.sendDown()
	f.main.exec("SELECT pg_drop_replication_slot('walpipe')")
	w.db.exec("INSERT INTO sale VALUES (3, 0)")

	upgraded, err := old.Upgrade()
	must(t, err)
	t.Cleanup(upgraded.Close)
	next := &database{t, upgraded, f.main.name, upgraded.DSN(f.main.name)}
	f.shell, f.main = f.with("WALPIPE_SOURCE="+next.dsn, "WALPIPE_TARGET="+next.dsn, "WALPIPE_DB="+next.dsn), next
	t.Logf("from %d to %d", old.Version(), upgraded.Version())
	f.run("schemactl reconcile topology.yaml")
	statement := next.value(codeOf(t, "runbook.md", "sql")[0])
	next.exec("INSERT INTO sale VALUES (4, 0)")
	f.sendDown()
	w.fail("natssub --until now | pgapply", 1, "Major upgrade")
	w.db.exec(statement)
	f.exchange(w)
	w.db.expect(saleIDs, "1 2 3 4")
}
