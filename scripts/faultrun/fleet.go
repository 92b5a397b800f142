package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walpipe/walpipe/internal/testserver"
)

// fleet is a main and two workers under load, with their broker and an archive of main's changes.
type fleet struct {
	options
	ctx  context.Context
	fail context.CancelCauseFunc
	log  runLog

	binDir, dir string
	cleanups    []func()

	broker *testserver.NATS
	// brokerProcess is held while the broker is stopped.
	brokerProcess sync.Mutex
	// streams counts main's downward streams: a gap in one takes a new one.
	streams   atomic.Int32
	nodes     []*node
	archive   archive
	links     []link
	pipelines []*supervised
	rebuilt   int // workers

	writers     []*writer
	clients     sync.WaitGroup
	loadStopped atomic.Bool
	audits      atomic.Int64
}

// link stands between a node's stages and a server.
type link struct {
	name string
	*testserver.Proxy
}

func newFleet(ctx context.Context, binDir string, o options, log runLog) *fleet {
	f := &fleet{options: o, binDir: binDir, log: log}
	f.ctx, f.fail = context.WithCancelCause(ctx)
	return f
}

func (f *fleet) main() *node      { return f.nodes[0] }
func (f *fleet) workers() []*node { return f.nodes[1:] }

func (f *fleet) start() (err error) {
	if f.dir, err = os.MkdirTemp("", "walpipe-faults-"); err != nil {
		return err
	}
	f.cleanups = append(f.cleanups, func() { _ = os.RemoveAll(f.dir) })
	if f.broker, err = testserver.StartNATS(testserver.NATSOptions{}); err != nil {
		return err
	}
	f.cleanups = append(f.cleanups, f.broker.Close)
	for _, name := range []string{"main", "shop-1", "shop-2"} {
		if err := f.addNode(name); err != nil {
			return err
		}
	}
	if err := inOrder(f.makeMain, func() error { return f.restore(f.workers()...) }, f.addArchive, f.rebuildArchive); err != nil {
		return err
	}
	for _, p := range f.pipelines {
		p.start()
	}
	f.startLoad()
	return f.settle()
}

func (f *fleet) addLink(name string, port int) (*testserver.Proxy, error) {
	proxy, err := testserver.StartProxy(port)
	if err == nil {
		f.links, f.cleanups = append(f.links, link{name, proxy}), append(f.cleanups, proxy.Close)
	}
	return proxy, err
}

func (f *fleet) makeMain() error {
	statements := []string{ledgerSchema}
	for _, w := range f.writers {
		statements = append(statements, "INSERT INTO account VALUES ('"+w.name+"', 0, 0)")
	}
	return inOrder(
		func() error { return f.createDatabase(f.main()) },
		func() error { return f.exec(f.main(), append(statements, addJournalTrigger)...) },
		func() error { return os.WriteFile(filepath.Join(f.dir, "topology.yaml"), []byte(topology), 0o600) },
		func() error { return f.schemactl(f.main(), "reconcile", "topology.yaml") })
}

// close ends everything, and returns the first failure: outcome may only be a consequence of it.
func (f *fleet) close(outcome error) error {
	if outcome != nil {
		f.fail(outcome)
	}
	f.stopLoad()
	stopAll(f.pipelines...)
	err := context.Cause(f.ctx)
	f.fail(nil)
	if err != nil {
		for _, n := range f.nodes {
			f.log.say(n.name+" postgres", n.server.Log())
		}
	}
	for _, cleanup := range slices.Backward(f.cleanups) {
		cleanup()
	}
	return err
}

// sleep is cut short, and false, once the run has failed.
func (f *fleet) sleep(length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-f.ctx.Done():
		return false
	}
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
