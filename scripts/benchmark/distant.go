package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/walpipe/walpipe/internal/testserver"
)

const (
	roundTrip  = 5 * time.Millisecond
	partitions = 4
)

// partitionRules give each workload's busy tables their partitions.
var partitionRules = map[string]string{
	"bulk":      "{match: event, key: id, partitions: %[1]d}",
	"tpcb":      "{match: [pgbench_accounts, pgbench_history], key: aid, partitions: %[1]d}",
	"scattered": "{match: stock, key: [warehouse, item], partitions: %[1]d}",
	"many":      "{match: 'ledger_*', key: id, partitions: %[1]d}",
}

// applyFromAfar times readers that catch up from the broker into a database that is a round trip away.
func applyFromAfar(members int) func(*trial) error {
	return func(t *trial) error {
		var publishArgs, readArgs []string
		if members > 1 {
			path := filepath.Join(t.dumps, "lanes.yaml")
			if err := os.WriteFile(path, fmt.Appendf(nil, "lanes: ["+partitionRules[t.workload.name]+"]", partitions), 0o644); err != nil {
				return err
			}
			publishArgs, readArgs = []string{"--lanes", path}, []string{"--group", "bench"}
		}
		target := t.workers[0]
		proxy, err := testserver.StartProxy(target.Port)
		if err != nil {
			return err
		}
		t.cleanups = append(t.cleanups, proxy.Close)
		proxy.SetRoundTrip(roundTrip)
		capture, err := t.pgcapture(trialSlot, "--until", "now")
		if err := cmp.Or(err, t.startBroker(), t.resetTarget(t.Context, target, true)); err != nil {
			return err
		}
		if err := offTheClock(capture, t.natspub(t.broker, stream, publishArgs...)); err != nil {
			return err
		}
		for range members {
			t.add(t.stage("natssub", append([]string{"--nats", t.broker.URL, "--stream", stream}, readArgs...)...),
				t.stage("pgapply", "--target", proxy.Route(target.DSN(benchDB))))
		}
		// natspub has left every lane at one position, beyond the marker's.
		level := fmt.Sprintf("SELECT count(*) > %d AND min(position) = max(position) FROM walpipe.position", min(members-1, 1)*partitions)
		return inOrder(t.checkpoint, t.start, t.awaitBacklog, func() error { return await(t.Context, target.DSN(benchDB), level) }, t.stopMeter, t.check)
	}
}
