package e2e

import (
	"testing"

	"github.com/walpipe/walpipe/internal/testserver"
)

// oldestBroker is the last release of the oldest series that walpipe supports.
const oldestBroker = "2.9.25"

func TestOldestBrokerCarriesAFleetWithLanesThroughARestart(t *testing.T) {
	t.Parallel()
	old := startBrokerWith(t, testserver.NATSOptions{Version: oldestBroker})
	f := newWritableFleet(t, sales, comments)
	f.shell = f.with("WALPIPE_NATS=" + old.URL)
	f.writeLanes("{match: sale, stream: $A, partitions: 2, key: id}")
	w := f.addWorker("shop")
	pairs := []*supervised{
		supervise(f.shell, "pgcapture", withLanes), supervise(w.shell, "natssub", "pgapply"), supervise(w.shell, "natssub"+auditStream, "pgapply"),
		supervise(w.shell, relayUp, publishUp), supervise(f.shell, "natssub"+up, "pgapply"),
	}
	write := func(ids ...int) {
		f.sell(ids...)
		// It does not compress, so it spans messages.
		w.db.exec("INSERT INTO comment (body) SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 80000)")
	}
	write(1, 2, 3, 4)
	w.db.await(drained, "0")
	w.db.await(saleIDs, "1 2 3 4")

	old.Kill()
	write(5, 6, 7, 8)
	must(t, old.Start())
	f.main.await("SELECT count(*) FROM comment", "2")
	w.db.await(drained, "0")
	w.db.awaitSameAs(f.main)
	for _, p := range pairs {
		for _, j := range p.jobs {
			if !j.running() {
				t.Errorf("%s has ended:\n%s", j.line, tail(j.stderr.String()))
			}
		}
	}
	f.expect("natssub --until now"+auditStream+insertedIDs+" -n 1 | sort | xargs", "1 2 3 4 5 6 7 8")

	f.fail("natssub --group g", 1, "--group needs nats-server 2.10 or later, and this is "+oldestBroker)
	f.write("lines", stamped("a@1", 1, insertLine("1", "0")))
	f.fail("natspub --events --stream EVENTS lines", 1, "--events needs nats-server 2.14 or later, and this is "+oldestBroker)
}

func TestOlderBrokerIsRefusedByName(t *testing.T) {
	t.Parallel()
	s := newShell(t).with("WALPIPE_NATS=" + startBrokerWith(t, testserver.NATSOptions{Version: "2.8.4"}).URL)
	s.write("lines", insertLine("1", "0"))
	for _, line := range []string{"natspub lines", "natssub"} {
		s.fail(line, 1, "needs nats-server 2.9 or later, and this is 2.8.4", "upgrade the broker")
	}
}
