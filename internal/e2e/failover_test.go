package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/walpipe/walpipe/internal/testserver"
)

// moveMain points the fleet's commands at another server, which has the same database.
func (f *fleet) moveMain(server *testserver.Postgres) {
	f.main = &database{f.t, server, f.main.name, server.DSN(f.main.name)}
	f.shell = f.with("WALPIPE_SOURCE="+f.main.dsn, "WALPIPE_TARGET="+f.main.dsn, "WALPIPE_DB="+f.main.dsn)
}

// awaitSales keeps the pipelines running until each database has exactly these sales.
func awaitSales(t *testing.T, pairs []*supervised, ids string, databases ...*database) {
	t.Helper()
	for _, db := range databases {
		eventually(t, db.name+" has the sales "+ids, func() bool {
			revive(pairs)
			return db.value(saleIDs) == ids
		})
	}
}

// The pipelines run throughout, with both servers in their connection string.
func TestPromotionUnderRunningPipelines(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales)
	primary, a, b := f.main.server, f.addWorker("a"), f.addWorker("b")
	standby, err := primary.StartStandby()
	must(t, err)
	t.Cleanup(standby.Close)
	replica := &database{t, standby, f.main.name, standby.DSN(f.main.name)}
	either := fmt.Sprintf("postgres://postgres@127.0.0.1:%d,127.0.0.1:%d/%s?sslmode=disable&target_session_attrs=primary", primary.Port, standby.Port, f.main.name)
	f.shell = f.with("WALPIPE_SOURCE="+either, "WALPIPE_TARGET="+either, "WALPIPE_HOLD=0s", "WALPIPE_HEARTBEAT=100ms")
	pairs := f.connect(a, b)
	f.sell(1)
	a.db.exec("INSERT INTO sale VALUES (2, 0)")
	awaitSales(t, pairs, "1 2", replica, a.db, b.db)

	if primary.Version() < 17 { // which has no failover slots
		must(t, primary.Stop("fast"))
		must(t, standby.Promote())
		pairs[0].jobs[0].expect(1, "slot walpipe no longer exists", "failover", "docs/runbook.md")
		f.moveMain(standby)
		f.run("schemactl reconcile topology.yaml")
		f.fail("pgcapture --until now | natspub", 1, "gap in")
		return
	}
	f.main.exec("SELECT pg_create_physical_replication_slot('standby')", "ALTER SYSTEM SET synchronized_standby_slots = standby", "SELECT pg_reload_conf()")
	replica.exec("ALTER SYSTEM SET primary_slot_name = standby", "ALTER SYSTEM SET sync_replication_slots = on",
		"ALTER SYSTEM SET primary_conninfo = '"+primary.DSN("postgres")+"'", "SELECT pg_reload_conf()")
	eventually(t, "the standby has the slot", func() bool {
		f.main.exec("SELECT pg_log_standby_snapshot()")
		return replica.value("SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary") == "1"
	})

	// Sale 3 reaches the standby and not the broker. Sales 4 and 5 die with the primary, but a still has its own.
	pairs[0].jobs[0].signal(syscall.SIGSTOP)
	f.sell(3)
	replica.await(saleIDs, "1 2 3")
	must(t, standby.Stop("fast"))
	pairs[0].jobs[0].signal(syscall.SIGKILL)
	f.sell(4)
	a.db.exec("INSERT INTO sale VALUES (5, 0)")
	awaitSales(t, pairs, "1 2 3 4 5", f.main)
	eventually(t, "the slot waits for the standby", func() bool {
		revive(pairs)
		return f.main.value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'WaitForStandbyConfirmation'") == "1"
	})
	must(t, primary.Stop("immediate"))
	b.db.exec("INSERT INTO sale VALUES (6, 0)")
	must(t, standby.Start())
	must(t, standby.Promote())

	replica.exec("INSERT INTO sale VALUES (7, 0)")
	awaitSales(t, pairs, "1 2 3 5 6 7", replica, a.db, b.db)
	a.db.await(drained, "0")
	replica.expect(parkedCount, "0")
}

// This follows the runbook with running pipelines. One worker is offline from before the upgrade until after it.
func TestWorkersOutliveAnUpgradeOfMain(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales)
	old, online, offline := f.main.server, f.addWorker("online"), f.addWorker("offline")
	pairs := f.connect(online)
	f.sell(1)
	online.db.exec("INSERT INTO sale VALUES (2, 0)")
	awaitSales(t, pairs, "1 2", f.main, online.db)
	offline.db.exec("INSERT INTO sale VALUES (3, 0)")
	offline.run("outboxrelay --until now | " + publishUp) // main takes it, and the receipt waits in the stream
	awaitSales(t, pairs, "1 2 3", f.main)

	for _, p := range []*supervised{pairs[1], pairs[0]} {
		p.jobs[0].signal(syscall.SIGTERM)
		p.jobs[0].expect(0)
		p.jobs[1].expect(0)
	}
	f.sendDown()
	f.main.exec("SELECT pg_drop_replication_slot('walpipe')")
	online.db.exec("INSERT INTO sale VALUES (4, 0)")
	offline.db.exec("INSERT INTO sale VALUES (5, 0)")
	upgraded, err := old.Upgrade()
	must(t, err)
	t.Cleanup(upgraded.Close)
	t.Logf("from PostgreSQL %d to %d", old.Version(), upgraded.Version())

	f.moveMain(upgraded)
	f.run("schemactl reconcile topology.yaml")
	statement := f.main.value(codeOf(t, "runbook.md", "sql")[0])
	copy(pairs, f.connect())
	f.main.exec("INSERT INTO sale VALUES (6, 0)")
	pairs[2].jobs[1].expect(1, "takes lines from", "Major upgrade")
	pairs[2].jobs[0].expect(1)
	online.db.exec(statement)
	pairs[2] = supervise(online.shell, "natssub", "pgapply")
	awaitSales(t, pairs, "1 2 3 4 6", online.db)

	offline.fail("natssub --until now | pgapply", 1, "takes lines from", "Major upgrade")
	offline.db.exec(statement)
	pairs = append(pairs, supervise(offline.shell, "natssub", "pgapply"), supervise(offline.shell, relayUp, publishUp))
	awaitSales(t, pairs, "1 2 3 4 5 6", f.main, online.db, offline.db)
	online.db.await(drained, "0")
	offline.db.await(drained, "0")
	f.main.expect(parkedCount, "0")
}
