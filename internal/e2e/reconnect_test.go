package e2e

import (
	"syscall"
	"testing"

	"github.com/walpipe/walpipe/internal/testserver"
)

func TestApplierOutOfReachOfMainEndsWithItsSource(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales)
	link, err := testserver.StartProxy(f.main.server.Port)
	must(t, err)
	defer link.Close()
	w := f.addWorker("w")
	w.db.exec("INSERT INTO sale VALUES (1, 0)")
	w.run("outboxrelay --until now | " + publishUp)
	source, sink := f.with("WALPIPE_TARGET="+link.Route(f.main.dsn)).pipeline("natssub"+up, "pgapply")
	f.main.await(saleIDs, "1")
	link.Cut()
	sink.awaitLog("failed to connect")
	source.signal(syscall.SIGKILL)
	sink.expect(75, "the source died")
}
