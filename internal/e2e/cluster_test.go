package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/internal/testserver"
)

// cluster is three brokers.
type cluster struct {
	t     *testing.T
	nodes []*testserver.NATS
	urls  string
	js    jetstream.JetStream
}

func startCluster(t *testing.T) *cluster {
	t.Helper()
	nodes, err := testserver.StartNATSCluster(3)
	must(t, err)
	var urls []string
	for _, n := range nodes {
		t.Cleanup(n.Close)
		urls = append(urls, n.URL)
	}
	c := &cluster{t: t, nodes: nodes, urls: strings.Join(urls, ",")}
	conn, err := nats.Connect(c.urls, nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
	must(t, err)
	t.Cleanup(conn.Close)
	c.js, err = jetstream.New(conn, jetstream.WithDefaultTimeout(time.Second))
	must(t, err)
	eventually(t, "the cluster has formed", func() bool {
		_, err := c.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "FORMED", Replicas: len(nodes)})
		return err == nil
	})
	return c
}

// leaderOf is nil unless all of the stream's copies are current.
func (c *cluster) leaderOf(name string) *testserver.NATS {
	stream, err := c.js.Stream(c.t.Context(), name)
	if err != nil {
		return nil
	}
	info := stream.CachedInfo()
	leader := slices.IndexFunc(c.nodes, func(n *testserver.NATS) bool { return n.Name() == info.Cluster.Leader })
	if leader < 0 || len(info.Cluster.Replicas) != info.Config.Replicas-1 || slices.ContainsFunc(info.Cluster.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current }) {
		return nil
	}
	return c.nodes[leader]
}

// isLedBy asks any other leader to hand the stream over.
func (c *cluster) isLedBy(name string, wanted *testserver.NATS) bool {
	leader := c.leaderOf(name)
	if leader != nil && leader != wanted {
		_, _ = c.js.Conn().Request("$JS.API.STREAM.LEADER.STEPDOWN."+name, fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, wanted.Name()), time.Second)
	}
	return leader == wanted
}

func TestKillingTheLeaderOfThreeLosesAndDoublesNothing(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	s := newShell(t, bulkySales, audit).with("WALPIPE_NATS="+c.urls, "WALPIPE_KEYLESS=full", "WALPIPE_REPLICAS=3")
	s.writeLanes(salesInFour)
	var pairs []*supervised
	targets := map[string]*database{} // by stream
	for i, publish := range []string{"natspub", withLanes, "natspub --events"} {
		stream, target := fmt.Sprint(s.stream, "_", i), newDatabase(t, sharedTarget)
		target.exec(bulkySales, audit)
		targets[stream] = target
		own := s.with(fmt.Sprint("WALPIPE_SLOT=", s.slot, "_", i), "WALPIPE_STREAM="+stream, "WALPIPE_TARGET="+target.dsn)
		own.run(createSlot)
		pairs = append(pairs, supervise(own, "pgcapture", publish), supervise(own, "natssub", "pgapply"))
	}
	load := s.startSaleLoad(100)
	// An election takes up to nine seconds, so one kill takes the leader of every stream.
	for kill := range leaderKills() {
		victim := c.nodes[kill%len(c.nodes)]
		for stream := range targets {
			eventually(t, "the victim leads "+stream, func() bool { revive(pairs); return c.isLedBy(stream, victim) })
		}
		written := s.source.value("SELECT count(*) FROM audit")
		for stream, target := range targets {
			eventually(t, stream+" has three copies and moves", func() bool {
				revive(pairs)
				return c.isLedBy(stream, victim) && target.value("SELECT count(*) > "+written+" FROM audit") == "t"
			})
		}
		victim.Kill()
		s.source.await("SELECT count(*) > 30 + "+s.source.value("SELECT count(*) FROM audit")+" FROM audit", "t")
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
	return max(n, 2)
}

func TestStagesWaitForAClusterNodeThatIsDown(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	s := newShell(t).with("WALPIPE_NATS=" + c.urls)
	s.writeSales(2)
	s.run("natspub 1")
	var host *testserver.NATS // of the only copy
	eventually(t, "the stream has a leader", func() bool { host = c.leaderOf(s.stream); return host != nil })
	host.Stop()
	stages := []*job{s.start("natssub --until now"), s.start("natspub 2")}
	for _, stage := range stages {
		stage.awaitLog("offline")
	}
	must(t, host.Start())
	for _, stage := range stages {
		stage.expect(0)
	}
}
