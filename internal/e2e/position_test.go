package e2e

import (
	"strings"
	"syscall"
	"testing"
)

func TestLookingConsumesNothing(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run(createSlot)
	s.sell(1, 2)
	before := s.confirmed()
	for _, mode := range []string{"never", "always"} {
		s.expect("pgcapture --until now --catch-up "+mode+insertedIDs, "1 2", "nothing is consumed")
	}
	looking := s.start("pgcapture --heartbeat 20ms")
	looking.awaitLog("nothing is consumed")
	looking.signal(syscall.SIGTERM)
	if looking.expect(0); s.confirmed() != before {
		t.Fatalf("the slot moved from %s to %s", before, s.confirmed())
	}
	s.expect("pgcapture --until now --ack write"+insertedIDs, "1 2")
	s.expect("pgcapture --until now"+insertedIDs, "")
}

func TestFilesApplyOnceAndOnlyInSeries(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"never", "always"} {
		s := newShell(t, "CREATE TABLE sale (id int, amount int)").with("WALPIPE_CATCH_UP=" + mode)
		s.run("pgcapture --keyless inserts --until now > /dev/null")
		for i, file := range []string{"a", "b", "c"} {
			s.sell(i + 1)
			s.run("pgcapture --until now > " + file)
		}
		s.run("pgapply a a", "skipped=")
		s.fail("pgapply c", 1, "gap in "+s.slot, "hint:")
		s.fail("natspub a c", 1, "gap in "+s.slot)
		s.target.expect(saleIDs, "1")
		s.run("cat a b a c b | pgapply")
		s.target.expect(saleIDs, "1 2 3")
		s.run("pgapply --no-position c")
		s.target.expect(saleIDs, "1 2 3 3")
	}
}

func TestRecreatedSlotIsAGap(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run(createSlot)
	s.sell(1)
	s.run("pgcapture --until now | tee first | pgapply; natspub first; schemactl cleanup --slot " + s.slot)
	s.sell(2)
	s.run(createSlot)
	s.sell(3)
	before := s.confirmed()
	for _, sinkLine := range []string{"pgapply", "natspub"} {
		source, sink := s.pipeline("pgcapture --snapshot", sinkLine)
		source.expect(1, "gap in")
		sink.expect(1, "gap in")
	}
	s.target.expect(saleIDs, "1")
	if s.confirmed() != before {
		t.Fatal("the slot advanced past a gap")
	}
}

func TestExpiredStreamIsAGap(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run(createSlot)
	s.sell(1)
	s.pipeline("pgcapture", "natspub --max-age 1h")
	eventually(t, "the first sale arrives", func() bool {
		s.run("natssub --until now | tee -a archive | pgapply")
		return s.target.value(saleIDs) == "1"
	})
	s.sell(2)
	eventually(t, "the second is in the stream", func() bool { return s.run("natssub --until now"+insertedIDs) == "1 2" })
	s.run("natspub --max-age 100ms < /dev/null", "changed stream")
	eventually(t, "both have expired", func() bool { return s.run("natssub --until now"+insertedIDs) == "" })
	s.fail("natssub --until now | pgapply", 1, "possible gap in")
	s.run("natspub --max-age 1d < /dev/null")
	s.sell(3)
	eventually(t, "natspub has gone on", func() bool { return s.run("natssub --until now"+insertedIDs) == "3" })
	s.fail("natssub --until now | pgapply", 1, "pgapply: gap in")
	s.fail("natssub --until now >> archive", 1, "natssub: gap in")
	for range 2 {
		s.fail("natssub --until now --from 0/1 >> new", 1, "natssub: gap in")
	}
	s.target.expect(saleIDs, "1")
}

func TestAppendingAfterACrashReplays(t *testing.T) {
	t.Parallel()
	s := newShell(t, "CREATE TABLE sale (id int, amount int)")
	s.sell(1)
	s.run("pgcapture --keyless full --snapshot --until now > snapshot")
	s.source.exec("INSERT INTO sale VALUES (2, 0), (3, 0)")
	whole := s.run("pgcapture --until now | cat")
	inSecondRow := strings.LastIndex(whole, `"columns"`)
	s.write("torn", whole[:inSecondRow])
	s.run("cat snapshot torn > log; pgcapture --snapshot --until now >> log", "no snapshot is taken")
	s.write("rest", whole)
	s.write("zeros", whole[:inSecondRow]+"\x00\x00\x00\n")
	for _, replay := range []string{"pgapply log", "pgapply snapshot zeros rest", "pgapply snapshot torn rest", "cat snapshot torn rest | pgapply"} {
		s.target.exec("TRUNCATE sale", "DROP SCHEMA IF EXISTS walpipe CASCADE")
		s.run(replay)
		s.target.expect(saleIDs, "1 2 3")
	}
}

func TestSnapshotIsTakenAgainUntilASinkHoldsIt(t *testing.T) {
	t.Parallel()
	s := newShell(t, "CREATE TABLE sale (id int, amount int)").with("WALPIPE_KEYLESS=full", "WALPIPE_SNAPSHOT=true")
	s.sell(1)
	s.expect("pgcapture --until now"+insertedIDs, "1")
	s.sell(2)
	s.run("pgcapture --until now | (sleep 0.5; pgapply)", "snapshot written")
	s.sell(3)
	s.run("pgcapture --until now | (sleep 0.5; pgapply)", "no snapshot is taken")
	s.target.expect(saleIDs, "1 2 3")
}

func TestUntilAndFromTakeAPosition(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run(createSlot)
	s.sell(1, 2, 3)
	second := strings.Fields(s.run(`pgcapture --until now | tee lines | jq -r 'select(.action == "C") | .position'`))[1]
	for _, mode := range []string{"never", "always"} {
		s.expect("pgcapture --catch-up "+mode+" --until "+second+insertedIDs, "1 2")
	}
	s.expect("natspub lines; natssub --until now --from "+second+insertedIDs, "3")
	s.expect("natssub --until now --from now"+insertedIDs, "")

	// A commit that is visible but not yet flushed existed at the start too.
	s.source.exec("SET synchronous_commit = off", "INSERT INTO sale VALUES (4, 0)")
	s.expect("pgcapture --until now"+insertedIDs, "1 2 3 4")
}

func TestChangedFilterDoesNotPassUnnoticed(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales, "CREATE TABLE note (id int PRIMARY KEY)")
	s.run(createSlot)
	s.source.exec("INSERT INTO note VALUES (1)", "SELECT pg_logical_emit_message(false, 'p', 'alone')", "INSERT INTO sale VALUES (1, 0)")
	s.run("pgcapture --until now | natspub; natssub --until now --table sale | pgapply")
	s.source.exec("INSERT INTO note VALUES (2)")
	s.run("pgcapture --until now | natspub")
	s.fail("natssub --until now | pgapply", 1, "filter", "--accept-filter")
	s.run("natssub --until now | pgapply --accept-filter")
	s.target.expect("SELECT id FROM sale UNION ALL SELECT id FROM note", "1 2")
}

func TestFailoverThatLostCommitsIsAFork(t *testing.T) {
	t.Parallel()
	primary := ownPostgres(t)
	s := newShellOn(t, primary, sharedTarget, sales)
	s.run(createSlot)
	s.sell(1)
	standby, err := primary.StartStandby()
	must(t, err)
	t.Cleanup(standby.Close)
	must(t, standby.Promote())
	s.sell(2)
	s.source.exec("SELECT pg_switch_wal()", "SELECT pg_logical_emit_message(true, '', '')", "SELECT pg_switch_wal()")
	s.run("pgcapture --until now | pgapply")

	promoted := s.with("WALPIPE_SOURCE=" + standby.DSN(s.source.name))
	promoted.source = &database{t, standby, s.source.name, standby.DSN(s.source.name)}
	promoted.run(createSlot)
	promoted.sell(3) // at a position that the target has passed, on the other timeline
	promoted.fail("pgcapture --until now | pgapply", 1, "fork in")
	promoted.fail("pgcapture --until now > lines; pgapply lines", 1, "pgapply: fork in")
	s.target.expect(saleIDs, "1 2")
}

func TestSourcePutBackFromACopyOfItsFilesIsAFork(t *testing.T) {
	t.Parallel()
	original := ownPostgres(t)
	s := newShellOn(t, original, sharedTarget, sales)
	s.run("pgcapture --until now | natspub")
	s.sell(1)
	must(t, original.Stop("fast"))
	putBack := func() *shell {
		server, err := original.Copy()
		must(t, err)
		t.Cleanup(server.Close)
		restored := s.with("WALPIPE_SOURCE=" + server.DSN(s.source.name))
		restored.source = &database{t, server, s.source.name, server.DSN(s.source.name)}
		return restored
	}
	seenAtOnce, seenLate := putBack(), putBack()
	const grow = "SELECT pg_logical_emit_message(true, '', repeat('x', 100000))"

	// An ordinary restart is no fork, though the sink is ahead of the slot.
	must(t, original.Start())
	s.sell(2)
	s.source.exec(grow)
	s.run("pgcapture --until now | natspub")
	must(t, original.Stop("fast"))
	must(t, original.Start())
	s.run("pgcapture --until now | natspub")

	seenAtOnce.fail("pgcapture --until now | natspub", 1, "fork in")
	seenLate.sell(3)
	for _, restored := range []*shell{seenAtOnce, seenLate} {
		restored.source.exec(grow, grow, grow)
		restored.run("pgcapture --until now | wc") // a look uses up nothing
		restored.fail("pgcapture --until now | natspub", 1, "fork in", "docs/runbook.md, Fork")
		must(t, restored.source.server.Stop("fast"))
		must(t, restored.source.server.Start())
		restored.fail("pgcapture --until now | natspub", 1, "fork in")
	}
	s.expect("natssub --until now"+insertedIDs, "1 2")
	seenLate.run("pgcapture --until now > /dev/null; pgcapture --until now | natspub") // the runbook's way to overrule it

	// A snapshot may hold commits of a run of the server that pgcapture has not seen.
	must(t, original.Stop("fast"))
	must(t, original.Start())
	s.sell(4)
	copied := newDatabase(t, sharedTarget)
	s.with("COPY=" + copied.dsn).run(`schemactl snapshot dump; schemactl --db "$COPY" restore dump --node copy --nats ''; pgcapture --until now | pgapply --target "$COPY"`)
	copied.expect(saleIDs, "1 2 4")
}

func TestSnapshotFlagCanStayAndCannotComeLate(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.sell(1)
	s.run("pgcapture --snapshot --until now | natspub --hold 0s; natssub --until now | pgapply; natspub --max-age 100ms < /dev/null")
	eventually(t, "the stream has expired", func() bool { return s.run("natssub --until now"+insertedIDs) == "" })
	s.sell(2)
	s.run("pgcapture --snapshot --until now | natspub --max-age 1h; natssub --until now | pgapply", "no snapshot is taken")
	s.sell(3)
	s.run("pgcapture --snapshot --until now | jq -c . | pgapply") // which hears of the source only at its end
	s.target.expect(saleIDs, "1 2 3")

	late := newShell(t, sales, "INSERT INTO sale VALUES (0, 0)")
	late.run(createSlot)
	late.sell(1)
	late.run("pgcapture --until now | pgapply")
	late.fail("pgcapture --snapshot --until now | pgapply", 1, "without a snapshot")
}

func TestWrapperThatHoldsThePipeDelaysNothing(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run(createSlot)
	s.sell(1)
	s.run("timeout 50 pgcapture --until now | natspub; timeout 50 natssub --until now | pgapply")
	s.target.expect(saleIDs, "1")
}

func TestInterruptedInputWithoutPositionsSaysWhereItStopped(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.write("lines", insertLine("1", "0")+insertLine("2", "0"))
	_, apply := s.pipeline("tail -f lines", "pgapply")
	s.target.await(saleIDs, "1 2")
	apply.signal(syscall.SIGINT)
	apply.expect(1, "after standard input, line 2", "go on from the next line")
}
