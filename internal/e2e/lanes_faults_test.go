package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	auditIDs = "SELECT id FROM audit ORDER BY 1"
	// readBoth runs a reader on each stream to its end, since either may wait for the other.
	readBoth = "natssub --until now | pgapply & natssub --until now" + auditStream + " | pgapply; wait $!"
)

func sharedJetStream(t *testing.T) jetstream.JetStream {
	t.Helper()
	conn, err := nats.Connect(sharedBroker.URL)
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	must(t, err)
	return js
}

// expireAudit takes all messages out of the audit stream, as their age would.
func (s *shell) expireAudit() {
	s.t.Helper()
	stream, err := sharedJetStream(s.t).Stream(s.t.Context(), "A"+s.stream)
	must(s.t, err)
	must(s.t, stream.Purge(s.t.Context()))
}

// dropLastMessage leaves a stream as a natspub would that was killed just before its end.
func dropLastMessage(t *testing.T, name string) {
	t.Helper()
	stream, err := sharedJetStream(t).Stream(t.Context(), name)
	must(t, err)
	must(t, stream.DeleteMsg(t.Context(), stream.CachedInfo().State.LastSeq))
}

func (s *shell) auditAndSplit(id int, rules ...string) {
	s.t.Helper()
	s.source.exec(fmt.Sprintf("INSERT INTO audit VALUES (%d, 0)", id))
	s.writeLanes(rules...)
	s.run("pgcapture --until now | " + withLanes + " --hold 0s")
}

func TestLaneThatLacksItsMessagesIsFilledAgain(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales, audit)
	f.writeLanes(auditApart)
	w := f.addWorker("shop")
	f.main.exec("INSERT INTO audit VALUES (1, 0)", "INSERT INTO audit VALUES (2, 0)", "INSERT INTO audit VALUES (3, 0)")
	f.run("pgcapture --until now | " + withLanes)
	must(t, sharedJetStream(t).DeleteStream(t.Context(), "A"+f.stream))
	f.main.exec("INSERT INTO audit VALUES (4, 0)")
	f.run("pgcapture --until now | " + withLanes)
	w.run(readBoth)
	w.db.expect(auditIDs, "1 2 3 4")
}

func TestSnapshotThatWasCutBetweenItsLanesIsCompleted(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, audit).with("WALPIPE_KEYLESS=full")
	s.writeLanes(auditApart)
	s.source.exec("INSERT INTO sale VALUES (1, 0); INSERT INTO audit SELECT g, 0 FROM generate_series(1, 20000) g") // which spans messages
	s.run(`pgcapture --snapshot --until now | cat > lines; sed '/"action":"C"/q' lines > snapshot; ` + withLanes + " snapshot")
	dropLastMessage(t, "A"+s.stream)
	s.run(readBoth)
	s.target.expect("SELECT count(*) FROM sale UNION ALL SELECT count(*) FROM audit", "1 0")
	s.source.exec("DELETE FROM sale; DELETE FROM audit WHERE id = 1; INSERT INTO audit VALUES (0, 0)")
	s.run("pgcapture --snapshot --until now | "+withLanes+"; "+readBoth, "completing a snapshot", "no snapshot is taken")
	s.target.expectSameAs(s.source)
}

func TestSnapshotThatALaneHasLostIsRefused(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, audit).with("WALPIPE_KEYLESS=full")
	s.writeLanes(auditApart)
	deleteStreams := func() {
		for _, name := range []string{s.stream, "A" + s.stream} {
			must(t, sharedJetStream(t).DeleteStream(t.Context(), name))
		}
	}
	s.source.exec("INSERT INTO audit VALUES (1, 0)")
	s.run("pgcapture --snapshot --until now | " + withLanes)
	s.expireAudit()
	s.fail("pgcapture --until now | "+withLanes, 1, "has reached some of its lanes")
	deleteStreams()

	// The lane has lost only the snapshot's end, but the others have gone on.
	s.write("snapshot", strings.Replace(stamped("a@1", 1, ""), `"position"`, `"snapshot":true,"position"`, 1))
	s.write("next", stamped("a@1", 2, ""))
	s.run(withLanes + " snapshot next")
	stream, err := sharedJetStream(t).Stream(t.Context(), "A"+s.stream)
	must(t, err)
	for _, sequence := range []uint64{3, 2} {
		must(t, stream.DeleteMsg(t.Context(), sequence))
	}
	s.fail(withLanes+" next", 1, "has reached some of its lanes")
	deleteStreams()
	s.run("pgcapture --snapshot --until now | " + withLanes + "; " + readBoth)
	s.target.expect(auditIDs, "1")
}

func TestRowsOfABarrierComeOnceWhereverTheReadersStart(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales, audit)
	f.auditAndSplit(1, auditApart)
	f.migrate("INSERT INTO audit VALUES (2, 0)")
	late := f.main.value("SELECT pg_current_wal_insert_lsn()")
	f.auditAndSplit(3, auditApart)
	plain := func() (*shell, *database) {
		db := newDatabase(t, sharedTarget)
		db.exec(sales, audit)
		return f.with("WALPIPE_TARGET=" + db.dsn), db
	}
	for _, line := range []string{
		readBoth,
		"natssub --until now --from " + late + " | pgapply; natssub --until now" + auditStream + " | pgapply",
		"natssub --until now --alone --exclude audit | pgapply; natssub --until now --alone" + auditStream + " | pgapply",
		"natssub --until now > down; natssub --until now" + auditStream + " > audit; pgapply audit || pgapply down; pgapply audit",
	} {
		s, db := plain()
		s.run(line)
		db.expect(auditIDs, "1 2 3")
	}
	s, _ := plain()
	s.fail("pgapply audit || natssub --until now --table sale | pgapply", 1, "has another filter")
	s.fail("pgapply --until "+late+" down", 1, "share no order")
}

func TestMissedStartOfANewLaneIsAGap(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, audit).with("WALPIPE_KEYLESS=full")
	s.run(createSlot)
	s.auditAndSplit(1)
	s.auditAndSplit(2, auditApart)
	s.expireAudit()
	s.auditAndSplit(3, auditApart)
	s.fail("natssub --until now | pgapply; natssub --until now"+auditStream+" | pgapply", 1, "gap in")
	s.target.expect(auditIDs, "1")
}

func TestLaneThatComesBackHidesNoGap(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, sales, audit)
	w := f.addWorker("shop")
	f.auditAndSplit(1, auditApart)
	f.auditAndSplit(2)
	f.expireAudit()
	f.auditAndSplit(3, auditApart)
	f.run("natssub --until now > down; natssub --until now" + auditStream + " > audit")
	for _, file := range []string{"down", "audit", "down"} {
		w.fail("pgapply "+file, 75, "must wait until")
	}
	w.db.expect(auditIDs, "")
}

func TestReaderFollowsAMirror(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	js, mirror := sharedJetStream(t), "M"+s.stream
	s.run(createSlot)
	s.sell(1)
	s.run("pgcapture --until now | natspub")
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: mirror, Mirror: &jetstream.StreamSource{Name: s.stream}})
	must(t, err)
	s.pipeline("natssub --stream "+mirror, "pgapply")
	s.target.await(saleIDs, "1")
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "O" + s.stream})
	must(t, err)
	s.fail("natssub --until now --stream O"+s.stream, 1, "lacks the subject")
}

func TestLaneWaitsForAReceiptThatHasNoRowInIt(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales, "INSERT INTO sale VALUES (1, 0)")
	f.writeLanes("{match: sale, stream: $A}")
	w := f.addWorker("shop")
	f.main.exec("DELETE FROM sale")
	w.db.exec("DELETE FROM sale")
	f.sendUp(w)
	f.main.exec("INSERT INTO sale VALUES (1, 7)")
	f.run("pgcapture --until now | " + withLanes + "; natssub --until now > down; natssub --until now" + auditStream + " > sales")
	w.fail("pgapply sales", 75, "must wait until")
	w.run("pgapply down; pgapply sales")
	w.db.expect("SELECT amount FROM sale", "7")
	w.fail("psql -q '"+f.main.dsn+"' -c 'INSERT INTO price VALUES (1)'; pgcapture --source '"+f.main.dsn+"' --until now | "+withLanes+
		"; natssub --until now --alone | pgapply", 1, "filter")
}

func TestLargeBarrierOutlastsARestartOfTheBroker(t *testing.T) {
	t.Parallel()
	server := startBroker(t, "")
	f := newFleet(t, everyTable, sales, audit)
	f.shell = f.with("WALPIPE_NATS=" + server.URL)
	w := f.addWorker("shop")
	f.auditAndSplit(1, auditApart)
	f.migrate("INSERT INTO sale SELECT g, g FROM generate_series(1, 30000) g")
	f.auditAndSplit(2, auditApart)
	sub, _ := w.pipeline("natssub --log-level debug", "pgapply")
	sub.awaitLog("a transaction depends on another lane")
	server.Kill()
	must(t, server.Start())
	w.pipeline("natssub"+auditStream, "pgapply")
	w.db.awaitSameAs(f.main)
}
