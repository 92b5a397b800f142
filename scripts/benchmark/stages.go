package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/walpipe/walpipe/internal/testserver"
	"github.com/walpipe/walpipe/scripts/internal/pipeline"
)

func arrangeCapture(t *trial) error {
	cmd, err := t.pgcapture(trialSlot)
	if err != nil {
		return err
	}
	return t.intoPipe(cmd, true)
}

func arrangeSnapshot(t *trial) error {
	cmd, err := t.pgcapture(trialSlot, "--snapshot")
	if err != nil {
		return err
	}
	t.add(cmd, t.stage("pgapply", "--target", t.workers[0].DSN(benchDB)))
	return nil
}

// arrangeWorker finds the backlog already in the broker, as a worker that was offline does.
func arrangeWorker(t *trial) (err error) {
	if t.published == nil {
		if t.published, err = testserver.StartNATS(testserver.NATSOptions{}); err != nil {
			return err
		}
		cmd, err := t.pgcapture("published", "--until", "now")
		if err != nil {
			return err
		}
		if err := offTheClock(cmd, t.natspub(t.published, stream)); err != nil {
			return err
		}
	}
	t.broker = t.published
	return t.addWorkers()
}

func arrangeAllStages(t *trial) error {
	if err := t.startBroker(stream); err != nil {
		return err
	}
	cmd, err := t.pgcapture(trialSlot)
	if err != nil {
		return err
	}
	t.add(cmd, t.natspub(t.broker, stream))
	return t.addWorkers()
}

// startBroker gives the trial a broker of its own, with empty streams.
func (t *trial) startBroker(streams ...string) (err error) {
	if t.broker, err = testserver.StartNATS(testserver.NATSOptions{}); err != nil {
		return err
	}
	t.cleanups = append(t.cleanups, t.broker.Close)
	for _, name := range streams {
		// With no input natspub just creates the stream, as the peer's subscription is created beforehand.
		if err := offTheClock(t.natspub(t.broker, name)); err != nil {
			return err
		}
	}
	return nil
}

func offTheClock(commands ...*exec.Cmd) error { return pipeline.New(commands...).Run() }

func (t *trial) addWorkers() error {
	url, err := t.route(t.broker.URL, t.broker.Port, brokerBytes)
	if err != nil {
		return err
	}
	for _, worker := range t.workers {
		t.addReceiver(url, stream, worker)
	}
	return nil
}

func (t *trial) addReceiver(url, stream string, target *testserver.Postgres) {
	t.add(t.stage("natssub", "--nats", url, "--stream", stream), t.stage("pgapply", "--target", target.DSN(benchDB)))
}

// pgcapture reads the backlog from a copy of its slot. A snapshot makes its own slot.
func (t *trial) pgcapture(slot string, args ...string) (*exec.Cmd, error) {
	dsn, err := t.sourceDSN()
	if err == nil && !t.contender.snapshot {
		err = t.copySlot(t.Context, slot, "pgoutput")
	}
	return t.stage("pgcapture", append([]string{"--source", dsn, "--slot", slot, "--publication", publication}, args...)...), err
}

func (t *trial) natspub(broker *testserver.NATS, stream string, args ...string) *exec.Cmd {
	return t.stage("natspub", append([]string{"--nats", broker.URL, "--stream", stream}, args...)...)
}

func (t *trial) stage(name string, args ...string) *exec.Cmd {
	cmd := t.Command(filepath.Join(t.binDir, name), args...)
	if t.Verbose {
		cmd.Stderr = os.Stderr
	}
	return cmd
}

// add arranges a pipeline to start with the clock.
func (t *trial) add(commands ...*exec.Cmd) {
	t.pipelines = append(t.pipelines, t.profiled(commands...))
}

func (t *trial) profiled(commands ...*exec.Cmd) *pipeline.Pipeline {
	if t.Profiles != "" {
		contender := strings.NewReplacer(", ", "-", " ", "-").Replace(t.contender.name)
		for _, cmd := range commands {
			file := fmt.Sprintf("%s.%s.%d.%s.pprof", t.workload.name, contender, len(t.pipelines), filepath.Base(cmd.Path))
			cmd.Env = append(os.Environ(), "WALPIPE_CPU_PROFILE="+filepath.Join(t.Profiles, file))
		}
	}
	return pipeline.New(commands...)
}

func (t *trial) sourceDSN() (string, error) {
	return t.route(t.source.DSN(benchDB), t.source.Port, sourceBytes)
}

// route returns a server's address, which leads through a proxy only when the trial counts bytes.
func (t *trial) route(url string, port int, received metric) (string, error) {
	if !t.contender.counted {
		return url, nil
	}
	proxy, err := testserver.StartProxy(port)
	if err != nil {
		return "", err
	}
	t.proxies[received] = proxy
	t.cleanups = append(t.cleanups, proxy.Close)
	return proxy.Route(url), nil
}
