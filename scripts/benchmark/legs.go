package main

import "slices"

// A leg is one question: who runs, on what, and the table that answers it.
type leg struct {
	name       string
	title      string
	workloads  []workload  // unless --workloads names others
	contenders []contender // peers first
	rows       func(*results, workload) []row
}

var onlyLive = []workload{live}

var legs = []leg{
	race("capture", "pgcapture into a pipe, against pg_recvlogical with wal2json", backlogWorkloads, wal2json, capture,
		map[string]float64{"bulk": 4, "single": 4, "tpcb": 4, "wide": 4, "scattered": 4, "many": 4}),
	race("worker", "A worker catching up, `natssub | pgapply`, against a built-in subscription", backlogWorkloads, subscription, worker,
		map[string]float64{"bulk": 1.4, "single": 2.5, "tpcb": 2.5, "wide": 1, "scattered": 1, "many": 1}),
	race("all", "All four stages, against a built-in subscription", backlogWorkloads, subscription, allStages,
		map[string]float64{"bulk": 1, "single": 2, "tpcb": 2, "wide": 1, "scattered": 1, "many": 1}),
	race("four", "Four workers, against four subscriptions", []workload{tpcb}, fourSubscriptions, fourWorkers,
		map[string]float64{"tpcb": 3}),
	{"follow", "Following 10,000 single-row commits a second", onlyLive, []contender{following}, followRows},
	{"latency", "Commit to visible at 1,000 commits a second, polled every millisecond", onlyLive,
		[]contender{peerLatency, ownLatency}, latencyRows},
	race("snapshot", "`pgcapture --snapshot | pgapply`, against the built-in initial copy", []workload{bulk, wide}, initialCopy, snapshot,
		map[string]float64{"bulk": 1, "single": 1, "tpcb": 1, "wide": 1, "scattered": 1, "many": 1}),
	{"bytes", "Bytes a worker receives from the broker, against pgoutput's", []workload{tpcb},
		[]contender{pgoutput.countingBytes(), worker.countingBytes()}, brokerRows},
	{"idle", "Idle CPU", onlyLive, []contender{idling, fleetIdling}, idleRows},
	{"scaling", "All four stages at ten times the backlog", []workload{bulk, tpcb}, []contender{allStages, smallBacklog}, scalingRows},
	{"plugins", "What pgoutput saves over wal2json on the source", []workload{tpcb},
		[]contender{wal2json, pgoutput, capture, wal2json.countingBytes(), pgoutput.countingBytes(), capture.countingBytes()}, pluginRows},
	{"dump", "`schemactl snapshot` and `restore`, against pg_dump and pg_restore alone", []workload{stored},
		[]contender{pgDump, ownDump, pgRestore, ownRestore}, dumpRows},
	{"writeback", "A worker's backlog reaching main, against a built-in subscription", []workload{bulk},
		[]contender{subscription, writingBack}, writeBackRows},
	{"uplatency", "A worker's commit to visible on main at 500 commits a second, polled every millisecond", onlyLive,
		[]contender{upLatency}, upLatencyRows},
	{"trigger", "What a worker's triggers cost pgbench, with synchronous_commit off", []workload{keyed},
		[]contender{withoutTriggers, withTriggers}, triggerRows},
	{"verify", "`schemactl verify` with one worker, against a checksum scan on main", []workload{large},
		[]contender{checksumScan, verifying}, verifyRows},
	{"events", "Plain events, against bare asynchronous JetStream publishes of the same size", []workload{bulk},
		[]contender{fileEvents, barePublishes, slotEvents}, eventRows},
	race("distant", "A group of four on four partitions, against one applier, with the target 5 ms away", []workload{bulk, tpcb, scattered, many},
		distantWorker, distantGroup, nil),
	{"crowd", "300 readers following 50 commits a second, and 300 workers writing", onlyLive, []contender{oneReader, manyReaders, manyOrigins}, crowdRows},
}

// race is a leg that compares times. Targets are least speed-ups, by workload.
func race(name, title string, workloads []workload, peer, own contender, targets map[string]float64) leg {
	return leg{name, title, workloads, []contender{peer, own}, func(r *results, w workload) []row {
		return raceRows(w, r.of(w, peer), r.of(w, own), targets[w.name])
	}}
}

// chosenLegs returns the legs to run, each with the workloads to run it on.
func (o options) chosenLegs() []leg {
	var chosen []leg
	for _, l := range legs {
		if len(o.Legs) > 0 && !slices.Contains(o.Legs, l.name) {
			continue
		}
		if len(o.Workloads) > 0 && !slices.ContainsFunc(l.contenders, contender.tied) {
			l.workloads = slices.DeleteFunc(slices.Clone(backlogWorkloads), func(w workload) bool {
				return !slices.Contains(o.Workloads, w.name)
			})
		}
		chosen = append(chosen, l)
	}
	return chosen
}

// contendersOn returns who runs on a workload's full or small backlog. Legs share a contender's runs.
func contendersOn(chosen []leg, w workload, tenth bool) []contender {
	var contenders []contender
	for _, l := range chosen {
		for _, c := range l.contenders {
			listed := slices.ContainsFunc(contenders, func(other contender) bool { return other.name == c.name })
			if slices.Contains(l.workloads, w) && c.tenth == tenth && !listed {
				contenders = append(contenders, c)
			}
		}
	}
	return contenders
}
