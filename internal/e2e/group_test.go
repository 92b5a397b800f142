package e2e

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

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
	active := supervise(s, "natssub --group g", "pgapply")
	s.sell(1)
	s.target.await(saleIDs, "1")
	standby := supervise(s, "natssub --group g", "pgapply")
	standby.jobs[0].awaitLog("members=2 share=0")
	active.jobs[1].signal(syscall.SIGKILL)
	s.sell(2)
	s.target.await(saleIDs, "1 2")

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
}

func TestKillingTheLeaderOfThreeLosesAndDoublesNothing(t *testing.T) {
	t.Parallel()
	cluster, err := testserver.StartNATSCluster(3)
	must(t, err)
	var urls []string
	for _, n := range cluster {
		t.Cleanup(n.Close)
		urls = append(urls, n.URL)
	}
	conn, err := nats.Connect(strings.Join(urls, ","), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
	must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Second))
	must(t, err)

	s := newShell(t, bulkySales, audit).with("WALPIPE_NATS="+strings.Join(urls, ","), "WALPIPE_KEYLESS=full", "WALPIPE_REPLICAS=3")
	s.writeLanes(salesInFour)
	var pairs []*supervised
	var streams []string
	var targets []*database
	for i, publish := range []string{"natspub", withLanes, "natspub --events"} {
		target := newDatabase(t, sharedTarget)
		target.exec(bulkySales, audit)
		streams, targets = append(streams, fmt.Sprint(s.stream, "_", i)), append(targets, target)
		own := s.with(fmt.Sprint("WALPIPE_SLOT=", s.slot, "_", i), "WALPIPE_STREAM="+streams[i], "WALPIPE_TARGET="+target.dsn)
		own.run(createSlot)
		pairs = append(pairs, supervise(own, "pgcapture", publish), supervise(own, "natssub", "pgapply"))
	}
	load := s.startSaleLoad(100)
	for kill := range leaderKills() {
		var leader string
		before := targets[kill%3].value("SELECT count(*) FROM audit")
		eventually(t, "the stream has three copies and moves", func() bool {
			revive(pairs)
			stream, err := js.Stream(context.Background(), streams[kill%3])
			if err != nil {
				return false
			}
			peers := stream.CachedInfo().Cluster
			leader = peers.Leader
			return len(peers.Replicas) == 2 && peers.Replicas[0].Current && peers.Replicas[1].Current && targets[kill%3].value("SELECT count(*) FROM audit") != before
		})
		victim := cluster[slices.IndexFunc(cluster, func(n *testserver.NATS) bool { return n.Name() == leader })]
		victim.Kill()
		time.Sleep(500 * time.Millisecond)
		must(t, victim.Start())
	}
	load.stopLoad()
	for _, target := range targets {
		eventually(t, "the target has the source's rows", func() bool { revive(pairs); return target.digest() == s.source.digest() })
	}
}

// leaderKills is short unless WALPIPE_TEST_LEADER_KILLS asks for more.
func leaderKills() int {
	n, _ := strconv.Atoi(os.Getenv("WALPIPE_TEST_LEADER_KILLS"))
	return max(n, 6)
}
