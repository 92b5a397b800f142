package e2e

import (
	"fmt"
	"strings"
	"testing"
)

const (
	// A sale that came twice would show.
	keylessSales = "CREATE TABLE sale (id int, amount int)"
	salesApart   = "{match: sale, stream: $A}"
)

// writeSales writes the files 1, 2 and so on, each with that many transactions of one sale: what a source has not yet released.
func (s *shell) writeSales(count int) {
	var lines string
	for id := 1; id <= count; id++ {
		lines += stamped("a@1", id, insertLine(fmt.Sprint(id), "0"))
		s.write(fmt.Sprint(id), lines)
	}
}

func TestLanesChangeOnALiveFleet(t *testing.T) {
	t.Parallel()
	f := newFleet(t, everyTable, bulkySales, audit)
	live, away := f.addWorker("live"), f.addWorker("away")
	var pairs []*supervised
	readers := func(w *worker) {
		for _, reader := range []string{"natssub --group " + w.name, "natssub --group " + w.name, "natssub" + auditStream} {
			pairs = append(pairs, supervise(w.shell, reader, "pgapply"))
		}
	}
	readers(live)
	f.main.exec("INSERT INTO audit VALUES (0, 0)")
	load := f.startSaleLoad(200)
	f.run("pgcapture --until now | natspub")
	for _, rules := range [][]string{{salesInFour}, {"{match: sale, partitions: 3, key: id}", auditApart}, {"{match: sale, stream: $A}"}, {salesInFour}, {}} {
		f.writeLanes(rules...)
		f.main.await("SELECT count(*) > 60 + "+f.main.value("SELECT count(*) FROM audit")+" FROM audit", "t")
		revive(pairs)
		f.run("pgcapture --until now | "+withLanes+" --hold 0s", "the lanes change")
		if len(rules) > 0 {
			f.fail("pgcapture --until now | natspub", 1, "split into lanes")
		}
	}
	load.stopLoad()
	f.run("pgcapture --until now | natspub")
	readers(away)
	for _, w := range []*worker{live, away} {
		eventually(t, w.name+" has main's rows", func() bool { revive(pairs); return w.db.digest() == f.main.digest() })
	}
}

func TestLanesDoNotChangeInTheMiddleOfATransaction(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.writeSales(3)
	s.writeLanes(salesInFour)
	s.run(withLanes + " 1; " + withLanes + " 2")
	dropLastMessage(t, s.stream)
	s.writeLanes()
	s.fail(withLanes+" 3", 1, "did not end in good order")
}

func TestLanesChangeOnlyOnceTheFormerAreSafeAndAFailedChangeIsTakenBack(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, audit).with("WALPIPE_KEYLESS=full")
	server := startBroker(t, `authorization { users: [{user: a, password: a, permissions: {publish: ["walpipe.`+s.stream+`.>", "$JS.API.>"]}}] }`)
	s = s.with("WALPIPE_NATS=" + strings.Replace(server.URL, "://", "://a:a@", 1))
	s.run(createSlot)
	s.sell(1)
	s.run("pgcapture --until now | natspub")
	s.writeLanes(auditApart)
	s.write("next", stamped(s.slot+"@"+s.source.value("SELECT system_identifier FROM pg_control_system()"), 1, ""))
	waiting := s.start(withLanes + " next")
	waiting.awaitLog("once the broker has held the record")
	waiting.stopLoad()
	s.sell(2)
	s.fail("pgcapture --until now | "+withLanes+" --hold 0s", 1, "Permissions Violation")
	s.writeLanes()
	s.run("pgcapture --until now | " + withLanes + "; pgcapture --until now | natspub; natssub --until now | pgapply")
	s.target.expect(saleIDs, "1 2")
}

func TestTailLostWhileLanesWaitToChangeIsFilledByTheFormerLanes(t *testing.T) {
	t.Parallel()
	server := startBroker(t, "")
	s := newShell(t, keylessSales).with("WALPIPE_NATS=" + server.URL)
	s.writeSales(3)
	s.writeLanes(salesApart)
	s.run(withLanes + " 1; " + readBoth)
	loseTail := markTail(t, server)
	s.run(withLanes + " 2; natssub --until now | pgapply") // so the default lane's reader would pass over sale 2 if that came its way

	s.writeLanes()
	changing := s.start(withLanes + " 3")
	changing.awaitLog("once the broker has held the record")
	loseTail()
	changing.expect(1, "the broker has lost messages", "with the former lanes")
	s.writeLanes(salesApart)
	s.run(withLanes + " 2")
	s.writeLanes()
	s.run(withLanes + " --hold 0s 3; " + readBoth)
	s.target.expect(saleIDs, "1 2 3")
}

func TestTailLostAfterLanesHaveChangedIsFilledAgain(t *testing.T) {
	t.Parallel()
	server := startBroker(t, "")
	s := newShell(t, keylessSales).with("WALPIPE_NATS="+server.URL, "WALPIPE_HOLD=0s")
	s.writeSales(4)
	s.run("natspub 1")
	s.writeLanes(salesApart)
	s.run(withLanes+" 1", "the lanes change")
	loseTail := markTail(t, server)
	s.run(withLanes + " 3; " + readBoth)
	loseTail()
	s.run(withLanes + " 4; " + readBoth)
	s.target.expect(saleIDs, "1 2 3 4")
	s.expect("natssub --until now"+auditStream+insertedIDs, "2 3 4")
}

func TestLanesDoNotChangeOverOneThatHasLostEverything(t *testing.T) {
	t.Parallel()
	s := newShell(t, keylessSales).with("WALPIPE_HOLD=0s")
	s.writeSales(2)
	s.writeLanes(salesApart)
	s.run(withLanes + " 1")
	must(t, sharedJetStream(t).DeleteStream(t.Context(), "A"+s.stream))
	s.writeLanes()
	s.fail(withLanes+" 2", 1, "with the former lanes")
	s.writeLanes(salesApart)
	s.run(withLanes + " 1")
	s.writeLanes()
	s.run(withLanes + " 2; " + readBoth)
	s.target.expect(saleIDs, "1 2")
}
