package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/walpipe/walpipe/internal/testserver"
)

const (
	writable = "tables:\n  - match: price\n  - match: '*'\n    writers: workers\n"
	prices   = "CREATE TABLE price (id int PRIMARY KEY)"
	comments = "CREATE TABLE comment (id bigserial PRIMARY KEY, body text)"
	up       = ` --stream "UP$WALPIPE_STREAM"`

	relayUp, publishUp = "outboxrelay --resend 1s", "natspub" + up
	drained            = "SELECT count(*) FROM walpipe.outbox_transaction"
	parkedCount        = "SELECT count(*) FROM walpipe.parked"
)

func newWritableFleet(t *testing.T, schema ...string) *fleet {
	t.Helper()
	f := newFleet(t, writable, append(schema, prices)...)
	f.shell = f.with("WALPIPE_TARGET=" + f.main.dsn)
	return f
}

// connect starts all pipelines of main and the workers.
func (f *fleet) connect(workers ...*worker) []*supervised {
	f.t.Helper()
	pairs := []*supervised{supervise(f.shell, "pgcapture", "natspub"), supervise(f.shell, "natssub"+up, "pgapply")}
	for _, w := range workers {
		pairs = append(pairs, supervise(w.shell, "natssub", "pgapply"), supervise(w.shell, relayUp, publishUp))
	}
	return pairs
}

// sendUp takes each worker's outbox to main in turn, with pipelines that end.
func (f *fleet) sendUp(workers ...*worker) {
	f.t.Helper()
	for _, w := range workers {
		w.run("outboxrelay --until now | " + publishUp)
		f.run("natssub --until now" + up + " | pgapply")
	}
}

func (f *fleet) exchange(workers ...*worker) {
	f.t.Helper()
	f.sendUp(workers...)
	f.sendDown(workers...)
	for _, w := range workers {
		w.db.expect(drained, "0")
		w.db.expectSameAs(f.main)
	}
}

func TestCommentReachesEveryNodeOnceAndThenAllIsSilent(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, comments)
	a, b := f.addWorker("a"), f.addWorker("b")
	f.connect(a, b)
	a.db.exec("INSERT INTO comment (body) VALUES ('hello')")
	b.db.await("SELECT body FROM comment", "hello")
	a.db.await(drained, "0")
	// A second comment goes the whole way round, so any echo of the first has had its time.
	b.db.exec("INSERT INTO comment (body) VALUES ('back')")
	a.db.await("SELECT body FROM comment ORDER BY 1", "back hello")
	b.db.await(drained, "0")
	const rows = ` | jq -r 'select(.table == "comment") | .action + .columns[1].value' | xargs`
	f.expect("natssub --until now"+rows, "Ihello Iback")
	f.expect("natssub --until now"+up+rows+" -n 1 | uniq | xargs", "Ihello Iback")
	for _, w := range []*worker{a, b} {
		w.db.expect("SELECT position FROM walpipe.claim", "2") // its comment and its first report
		w.db.expectSameAs(f.main)
	}
}

func TestCasesGoUpAndComeBack(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"text_and_bytes", "arrays", "json_values", "user_types", "identifiers", "unique_swap", "key_swap",
		"toast_key_change", "foreign_keys", "database_settings", "delete_reinsert", "big_value"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newWritableFleet(t, "CREATE TABLE first (id int PRIMARY KEY)")
			f.loadCase(name, "schema.sql", f.main)
			f.reconcile(writable)
			a, b := f.addWorker("a"), f.addWorker("b")
			changes, err := os.ReadFile(testdata(t, "cases", name, "changes.sql"))
			must(t, err)
			expected := newDatabase(t, sharedTarget)
			expected.exec("CREATE TABLE first (id int PRIMARY KEY)", prices)
			f.loadCase(name, "schema.sql", expected)
			f.write("changes.sql", "SET datestyle = 'SQL, DMY'; SET extra_float_digits = -5; SET bytea_output = escape; SET intervalstyle = sql_standard;\n"+
				strings.NewReplacer(`TRUNCATE a."*",`, `DELETE FROM a."*"; DELETE FROM`).Replace(string(changes)))
			for _, db := range []*database{a.db, expected} {
				f.run("psql -qX -v ON_ERROR_STOP=1 -f changes.sql '" + db.dsn + "'")
			}
			f.exchange(a, b)
			f.expect("schemactl parked list", "")
			f.main.expectSameAs(expected)
		})
	}
}

func TestConflictsAreParkedAndWedgeNobody(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, comments, "CREATE TABLE invoice (code text PRIMARY KEY, shop text, email text)", "CREATE UNIQUE INDEX ON invoice (lower(email))",
		"CREATE TABLE line (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, invoice text REFERENCES invoice)",
		"INSERT INTO invoice VALUES ('gone', 'main'), ('wanted', 'main'), ('old', 'main')")
	a, b := f.addWorker("a"), f.addWorker("b")
	for _, db := range []*database{f.main, a.db, b.db} {
		db.exec("INSERT INTO comment (body) SELECT 'first' FROM generate_series(1, 20)")
	}
	a.db.exec("INSERT INTO invoice VALUES ('1', 'a', NULL), ('2', 'a', 'X@shop')", "DELETE FROM invoice WHERE code = 'gone'", "INSERT INTO line (invoice) VALUES ('wanted')")
	b.db.exec("INSERT INTO invoice VALUES ('1', 'b'); INSERT INTO comment (body) VALUES ('with it')",
		"UPDATE invoice SET shop = 'b again' WHERE code = '1'",
		"INSERT INTO line (invoice) VALUES ('1')",
		"INSERT INTO invoice VALUES ('3', 'b', 'x@shop')",
		"INSERT INTO line (invoice) VALUES ('gone')",
		"UPDATE invoice SET shop = 'b' WHERE code = 'gone'",
		"DELETE FROM invoice WHERE code = 'wanted'",
		"INSERT INTO comment (body) VALUES ('after')")
	f.sendUp(a)
	f.sendDown(b) // main's rows displace b's, or wait for its receipts
	b.db.expect("SELECT code || shop FROM invoice WHERE code < '9' ORDER BY 1", "1b again 2a")
	f.exchange(a, b)
	f.main.expect("SELECT count(*) FROM comment", "61")
	causes := strings.Split(f.run("schemactl parked list --json | jq -r '.node + \" \" + .cause'"), "\n")
	for i, want := range []string{"invoice_pkey", "builds on", "builds on", "invoice_lower_idx", "foreign key", "no such row", "foreign key"} {
		if len(causes) != 7 || !strings.HasPrefix(causes[i], "b ") || !strings.Contains(causes[i], want) {
			t.Fatalf("cause %d should have %q:\n%s", i, want, lines(causes...))
		}
	}

	// After its receipt, the same key can be written again.
	b.db.exec("UPDATE invoice SET shop = 'both' WHERE code = '1'")
	f.exchange(a, b)
	f.main.expect("SELECT shop FROM invoice WHERE code = '1'", "both")

	f.fail("schemactl parked retry 1", 1, "invoice_pkey", "still parked")
	f.run(`schemactl parked show 1 | jq -c '(select(.table == "invoice") | .columns[0].value) = "1b"' | pgapply; schemactl parked discard 1`)
	f.main.exec("INSERT INTO invoice VALUES ('gone')")
	f.expect("schemactl parked retry 5", "applied 5")
	f.fail("schemactl parked retry 5", 1, "no transaction 5")
	f.exchange(a, b)
	b.db.expect("SELECT (SELECT count(*) FROM comment), shop FROM invoice WHERE code = '1b'", "62")
	f.main.expect(parkedCount, "5")
}

func TestRowsWrittenUnderAnOldSchema(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, comments, "CREATE TABLE visit (id bigserial PRIMARY KEY)", "CREATE TABLE tag (name text PRIMARY KEY, n int)", "INSERT INTO tag VALUES ('t', 0)")
	w := f.addWorker("w")
	w.db.exec("INSERT INTO comment (body) VALUES ('old')", "INSERT INTO visit DEFAULT VALUES", "UPDATE tag SET n = 1")
	f.migrate("ALTER TABLE comment RENAME body TO text; ALTER TABLE visit ADD at timestamptz DEFAULT now(); ALTER TABLE tag RENAME name TO label;" +
		"CREATE TABLE vote (id bigserial PRIMARY KEY)")
	f.sendDown(w)
	w.db.exec("INSERT INTO comment (text) VALUES ('new')", "INSERT INTO vote DEFAULT VALUES")
	f.main.exec("INSERT INTO vote DEFAULT VALUES")
	f.exchange(w)
	f.main.expect("SELECT text FROM comment UNION ALL SELECT count(at)::text FROM visit UNION ALL SELECT count(*)::text FROM vote", "new 1 2")
	f.expect("schemactl parked show | jq -r '.columns[1].value // empty' | xargs", "old 1")

	f.addMigration("CREATE TABLE small (id serial PRIMARY KEY)", "")
	f.fail("schemactl migrate up migrations", 1, "too small", "TYPE bigint")
}

func TestWorkerRefusesWhatMainWouldNeverTake(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, comments)
	w := f.addWorker("w")
	role := uniqueName("app")
	w.db.exec("CREATE ROLE "+role+" LOGIN", "GRANT ALL ON comment, price, comment_id_seq TO "+role)
	app := &database{t: t, dsn: strings.Replace(w.db.dsn, "postgres@", role+"@", 1)}
	app.exec("INSERT INTO comment (body) VALUES ('needs no grant on the outbox')")
	for sql, want := range map[string]string{
		"INSERT INTO price VALUES (1)": "main would not take it", "TRUNCATE comment": "main would not take it", "DELETE FROM walpipe.outbox": "permission denied",
	} {
		if err := app.try(sql); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", sql, err)
		}
	}

	// The triggers follow the topology, and a resync keeps what is pending.
	f.reconcile("tables: [{match: '*', writers: workers}]")
	f.run("schemactl resync comment")
	f.sendDown(w)
	app.exec("INSERT INTO price VALUES (1)")
	w.db.expect("SELECT count(*) FROM comment", "1")
	f.reconcile(writable)
	f.exchange(w)
	f.main.expect("SELECT count(*) FROM comment UNION ALL SELECT count(*) FROM price UNION ALL "+parkedCount, "1 0 1")
	f.main.exec("CREATE TABLE log (v int)")
	f.fail("schemactl reconcile topology.yaml", 1, "public.log")
}

func TestWorkerCannotRunSQLOrSpeakAsAnother(t *testing.T) {
	config, err := os.ReadFile("../../scripts/topologies/nats-server.conf")
	must(t, err)
	t.Setenv("MAIN_PASSWORD", "m")
	t.Setenv("SHOP_1_PASSWORD", "s")
	url := startBroker(t, strings.Replace(string(config), "jetstream { store_dir: /var/lib/nats }", "", 1)).URL
	f := newWritableFleet(t, comments)
	f.shell = f.with("WALPIPE_NATS="+strings.Replace(url, "://", "://main:m@", 1), "WALPIPE_STREAM=DOWN")
	w := f.addWorker("shop-1")
	w.shell = w.with("WALPIPE_NATS=" + strings.Replace(url, "://", "://shop-1:s@", 1))
	f.run("natspub --stream UP < /dev/null")
	w.db.exec("INSERT INTO comment (body) VALUES ('own')")
	w.run("outboxrelay --until now > own; natspub --stream UP own")
	w.fail("sed s/shop-1@/shop-2@/ own | natspub --stream UP", 1, "Permissions Violation")
	f.migrate("CREATE TABLE planted (id int PRIMARY KEY)")
	f.run("pgcapture --until now | tee down | natspub")
	w.fail("sed s/walpipe@/walpipe@9/ down | natspub --stream DOWN", 1, "Permissions Violation")

	// Under its own name it sends main's commands, a main-only row, and lines without a batch.
	w.run(`send() { (grep '"action":"B"' own | sed "s/@/@$1/"; cat; echo '{"action":"C"}') | natspub --stream UP; }
		grep '"schema":"walpipe"' down | sed s/planted/smuggled/ | send 1
		echo '{"action":"I","schema":"public","table":"price","columns":[{"name":"id","value":1}]}' | send 2
		echo '{"action":"T","schema":"public","table":"comment"}' | send 3
		sed 's/walpipe@/shop-1@/' down | natspub --stream UP`)
	f.fail("natssub --stream UP --until now | pgapply", 1, "do not come from a worker's outbox")
	f.main.expect("SELECT count(*) FROM comment UNION ALL SELECT count(*) FROM price UNION ALL SELECT count(to_regclass('smuggled')) UNION ALL "+parkedCount, "1 0 0 3")
	f.sendDown(w)
	w.db.expectSameAs(f.main)
}

func TestNoSaleIsLost(t *testing.T) {
	t.Parallel()
	const bodies = "SELECT body FROM comment ORDER BY 1"
	comment := func(body string) string { return "INSERT INTO comment (body) VALUES ('" + body + "')" }
	scenario := func(name string, test func(*testing.T, *fleet, *worker)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newWritableFleet(t, comments)
			test(t, f, f.addWorker("w"))
		})
	}
	scenario("commits out of order", func(t *testing.T, f *fleet, w *worker) {
		slow := w.db.connect()
		_, err := slow.Exec(t.Context(), "BEGIN; "+comment("slow"))
		must(t, err)
		w.db.exec(comment("quick"))
		f.sendUp(w)
		w.db.exec(comment("later"))
		_, err = slow.Exec(t.Context(), "UPDATE comment SET body = 'seen' WHERE body = 'later'; COMMIT")
		must(t, err)
		f.exchange(w)
		f.main.expect(bodies, "quick seen slow")
	})
	scenario("broker's store deleted", func(t *testing.T, f *fleet, w *worker) {
		server := startBroker(t, "")
		f.shell, w.shell = f.with("WALPIPE_NATS="+server.URL), w.with("WALPIPE_NATS="+server.URL)
		w.pipeline(relayUp, publishUp)
		w.db.exec(comment("a"))
		eventually(t, "the broker has it", func() bool { return strings.Contains(f.run("natssub --until now"+up), `"a"`) })
		server.Kill()
		must(t, os.RemoveAll(server.StoreDir))
		must(t, server.Start())
		w.db.exec(comment("b"))
		f.pipeline("natssub"+up, "pgapply")
		f.main.await(bodies, "a b")
	})
	scenario("death inside a large transaction", func(t *testing.T, f *fleet, w *worker) {
		other := f.addWorker("other")
		w.db.exec("INSERT INTO comment (body) SELECT md5(g::text) FROM generate_series(1, 30000) g")
		w.fail("outboxrelay --until now > lines; head -n 25000 lines | "+publishUp, 1, "ends inside")
		other.db.exec(comment("other"))
		f.sendUp(other)
		f.main.expect(bodies, "other")
		f.exchange(w, other)
		f.main.expect("SELECT count(*) FROM comment", "30001")
	})
	scenario("large transaction that fails late", func(t *testing.T, f *fleet, w *worker) {
		f.main.exec("INSERT INTO comment VALUES (3000)")
		w.db.exec("INSERT INTO comment SELECT g, 'mine' FROM generate_series(1, 3000) g", comment("after"))
		w.pipeline(relayUp, publishUp)
		f.pipeline("natssub"+up, "pgapply --batch-bytes 20000")
		f.main.await("SELECT count(*) FROM comment", "2")
		f.expect("schemactl parked show | grep -c mine", "3000")
		f.exchange(w)
	})
	scenario("clone, or older backup", func(t *testing.T, f *fleet, w *worker) {
		w.db.exec(comment("before"))
		w.run("outboxrelay --until now > /dev/null")
		clone := f.emptyNode(sharedTarget, "w")
		f.run(sharedTarget.Bin("pg_dump") + " '" + w.db.dsn + "' | psql -qX -v ON_ERROR_STOP=1 '" + clone.db.dsn + "'")
		w.db.exec(comment("first 1"), comment("first 2"))
		f.exchange(w)
		clone.db.exec(comment("second 1"), comment("second 2"), comment("second 3"))
		w.db.exec(comment("first 3"))
		f.exchange(clone, w)
		f.main.expect(bodies, "before first 1 first 2 first 3")
		f.expect("schemactl parked show | jq -r '.columns[1].value // empty' | xargs", "second 1 second 2 second 3")
		clone.db.expect("SELECT walpipe.status() -> 'forked'", "true")
	})
	scenario("rebuilt under the same name", func(t *testing.T, f *fleet, w *worker) {
		w.db.exec(comment("old life"))
		w.run("outboxrelay --until now | " + publishUp)
		again := f.addWorker("w")
		again.db.exec(comment("new life"))
		f.exchange(again)
		f.main.expect(bodies, "new life old life")
	})
}

// writeRandomly changes a few shared rows, and a row of the node's own, whose number only it increases. Each
// transaction leaves a mark. Between them it watches that number, and its marks that main has accepted.
func writeRandomly(ctx context.Context, t *testing.T, db *database, node int, committed *int) {
	conn, r := db.connect(), rand.New(rand.NewPCG(uint64(node), 9))
	for own := 0; ctx.Err() == nil; time.Sleep(time.Duration(r.IntN(60)) * time.Millisecond) {
		var seen int
		if err := conn.QueryRow(context.Background(), "SELECT n FROM counter WHERE node = $1", node).Scan(&seen); err != nil || seen != own {
			t.Errorf("node %d wrote %d and sees %d: %v", node, own, seen, err)
			return
		}
		key, other := r.IntN(6), r.IntN(6)
		sql := []string{
			fmt.Sprintf("INSERT INTO item VALUES (%d, %d, repeat(md5('%d'), 99))", key, r.IntN(9), node),
			fmt.Sprintf("UPDATE item SET code = %d WHERE id = %d", r.IntN(9), key),
			fmt.Sprintf("UPDATE item SET id = %d WHERE id = %d", other, key),
			fmt.Sprintf("DELETE FROM item WHERE id = %d", key),
			fmt.Sprintf("UPDATE counter SET n = n + 1 WHERE node = %d", node),
		}[r.IntN(5)]
		_, err := conn.Exec(context.Background(), fmt.Sprintf("%s; INSERT INTO comment (body) VALUES ('%d-%d')", sql, node, *committed))
		switch {
		case err == nil && strings.Contains(sql, "counter"):
			own++
			fallthrough
		case err == nil:
			*committed++
		case !strings.Contains(err.Error(), "23505"):
			t.Errorf("node %d: %v", node, err)
		}
	}
}

func TestFleetConvergesUnderConflictsCutsAndKills(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, comments, "CREATE TABLE item (id int PRIMARY KEY, code int UNIQUE, big text)", "ALTER TABLE item ALTER big SET STORAGE EXTERNAL",
		"CREATE TABLE counter (node int PRIMARY KEY, n int)", "INSERT INTO counter SELECT generate_series(0, 3), 0")
	nodes, links := []*database{f.main}, []*testserver.Proxy{}
	var workers []*worker
	for _, name := range []string{"a", "b", "c"} {
		link, err := testserver.StartProxy(sharedBroker.Port)
		must(t, err)
		t.Cleanup(link.Close)
		w := f.addWorker(name)
		w.shell = w.with("WALPIPE_NATS=" + link.Route(sharedBroker.URL))
		workers, nodes, links = append(workers, w), append(nodes, w.db), append(links, link)
	}
	pairs := f.connect(workers...)
	ctx, stop := context.WithTimeout(t.Context(), 20*time.Second)
	defer stop()
	var writers sync.WaitGroup
	committed := make([]int, len(nodes))
	for i, db := range nodes {
		writers.Go(func() { writeRandomly(ctx, t, db, i, &committed[i]) })
	}
	r := rand.New(rand.NewPCG(5, 6))
	kills := killUntil(r, pairs, func() bool {
		if link := links[r.IntN(len(links))]; r.IntN(5) == 0 {
			link.Cut()
		} else {
			link.Heal()
		}
		return ctx.Err() != nil
	})
	writers.Wait()
	for _, link := range links {
		link.Heal()
	}
	for _, w := range workers {
		eventually(t, w.name+" has converged", func() bool {
			revive(pairs)
			return w.db.value(drained) == "0" && w.db.digest() == f.main.digest()
		})
	}
	for _, w := range workers {
		w.db.awaitSameAs(f.main)
	}
	applied := strings.Fields(f.main.value("SELECT body FROM comment"))
	parked := strings.Fields(f.run(`schemactl parked show | jq -r 'select(.table == "comment") | .columns[1].value'`))
	marks := map[string]int{}
	for _, mark := range append(parked, applied...) {
		marks[mark]++
	}
	for node, count := range committed {
		for i := range count {
			if mark := fmt.Sprint(node, "-", i); marks[mark] != 1 {
				t.Errorf("transaction %s is applied or parked %d times", mark, marks[mark])
			}
		}
	}
	if t.Logf("%d kills, %d applied, %d parked", kills, len(applied), len(parked)); len(parked) == 0 {
		t.Error("nothing conflicted")
	}
}

func TestPlainDatabaseIsATransactionalOutbox(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	const events = ` | jq -r 'select(.transactional) | .prefix + "=" + .content' | xargs`
	s.run("outboxrelay --until now")
	s.source.exec(`SELECT walpipe.enqueue('sold', '1')`, `BEGIN; SELECT walpipe.enqueue('lost', '2'); ROLLBACK`, `SELECT walpipe.enqueue('paid', to_jsonb(3))`)
	s.expect("outboxrelay --until now"+events, "sold=1 paid=3", "no walpipe sink is reading")
	s.run("outboxrelay --until now | natspub --hold 1h")
	s.source.expect(drained, "2")
	relay, _ := s.pipeline("outboxrelay", "natspub --hold 0s")
	s.source.exec(`SELECT walpipe.enqueue('more', '4')`)
	s.source.await("SELECT count(*) FROM walpipe.outbox", "0")
	relay.signal(syscall.SIGTERM)
	relay.expect(0)

	// Put back from a backup, it would give out positions that the stream has.
	s.source.exec("UPDATE walpipe.claim SET position = 1", `SELECT walpipe.enqueue('restored', '5')`)
	s.run("outboxrelay --until now | natspub", "new origin")
	// The same, when its first reader cannot tell it so.
	s.source.exec("DELETE FROM walpipe.outbox; DELETE FROM walpipe.outbox_transaction; UPDATE walpipe.claim SET position = 0", `SELECT walpipe.enqueue('again', '6')`)
	s.run("outboxrelay --until now > lines; natspub lines")
	s.expect("natssub --until now"+events, "sold=1 paid=3 more=4 restored=5 again=6")
}

func TestMigrationMovesOnlyThePendingRowsInItsWay(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, "CREATE TABLE a (id int PRIMARY KEY, v text)", "CREATE TABLE b (id int PRIMARY KEY)")
	w := f.addWorker("w")
	w.db.exec("INSERT INTO a VALUES (1, 'abc')", "INSERT INTO b VALUES (1)")
	f.migrate("ALTER TABLE a ALTER v TYPE int USING v::int")
	f.sendDown(w)
	w.db.expect("SELECT (SELECT count(*) FROM a) || ' ' || (SELECT count(*) FROM b)", "0 1")
}
