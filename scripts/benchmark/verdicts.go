package main

import (
	"fmt"
	"slices"
)

var stageNames = []string{"pgcapture", "natspub", "natssub", "pgapply"}

var programNames = slices.Concat(stageNames, []string{"outboxrelay", "schemactl"})

const memoryLimitMiB = 128

// heldRate is how close a live leg's writers must come to their rate for it to count.
const heldRate = 0.95

func raceRows(w workload, peer, own series, target float64) []row {
	speedUp := peer.median(seconds) / own.median(seconds)
	r := row{{"Workload", w.name}, {"Peer, s", spread(peer, seconds)}, {"walpipe, s", spread(own, seconds)}, {"Speed-up", times(speedUp)}}
	if target == 0 {
		return []row{r.untargeted()}
	}
	return []row{r.judged(fmt.Sprintf("%gx", target), speedUp >= target)}
}

func followRows(r *results, w workload) []row {
	runs := r.of(w, following)
	rate, lag := runs.median(commitRate), runs.median(finalLag)
	return []row{row{
		{"Commits a second", fixed(rate, 0)}, {"For, s", fixed(runs.median(seconds), 1)}, {"Behind at the end, s", spread(runs, finalLag)},
	}.judged("the rate held, and under 1 s behind", rate >= heldRate*followRate && lag < 1)}
}

func latencyRows(r *results, w workload) []row {
	peer, own := r.of(w, peerLatency), r.of(w, ownLatency)
	rate := min(peer.median(commitRate), own.median(commitRate))
	percentile := func(name string, m metric, limit float64) row {
		return row{{"Percentile", name}, {"Commits a second", fixed(rate, 0)}, {"Subscription, ms", spread(peer, m)}, {"walpipe, ms", spread(own, m)}}.
			judged(fmt.Sprintf("under %g ms", limit), rate >= heldRate*latencyRate && own.median(m) < limit)
	}
	return []row{percentile("p50", latencyP50, 5), percentile("p99", latencyP99, 25)}
}

func brokerRows(r *results, w workload) []row {
	peer, own := r.of(w, pgoutput.countingBytes()).median(sourceBytes), r.of(w, worker.countingBytes()).median(brokerBytes)
	cells := row{{"Workload", w.name}, {"pgoutput, MB", megabytes(peer)}, {"Broker, MB", megabytes(own)}, {"Share", fixed(own/peer, 2)}}
	if w != tpcb {
		return []row{cells.untargeted()}
	}
	return []row{cells.judged("a third or less", own <= peer/3)}
}

func idleRows(r *results, w workload) []row {
	share := func(runs series, stage string) row {
		percent := 100 * runs.median(cpuOf(stage)) / runs.median(seconds)
		return row{{"Stage", stage}, {"% of a core", fixed(percent, 1)}}.judged("under 1%", percent < 1)
	}
	var rows []row
	for _, stage := range stageNames {
		rows = append(rows, share(r.of(w, idling), stage))
	}
	return append(rows, share(r.of(w, fleetIdling), "outboxrelay"))
}

func scalingRows(r *results, w workload) []row {
	growth := func(what string, m metric) row {
		small, full := r.of(w, smallBacklog).median(m), r.of(w, allStages).median(m)
		return row{{"Workload", w.name}, {"Measure", what}, {"A tenth", fixed(small, 2)}, {"Full size", fixed(full, 2)}, {"Growth", times(full / small)}}.
			judged("10x or less", full <= 10*small)
	}
	rows := []row{growth("seconds", seconds)}
	for _, stage := range stageNames {
		rows = append(rows, growth(stage+", MiB", memoryOf(stage)))
	}
	return rows
}

func pluginRows(r *results, w workload) []row {
	cost := func(c contender) (cpu, sent float64) {
		return r.of(w, c).median(cpuOf("source")), r.of(w, c.countingBytes()).median(sourceBytes)
	}
	peerCPU, peerSent := cost(wal2json)
	var rows []row
	for _, c := range []contender{wal2json, pgoutput, capture} {
		cpu, sent := cost(c)
		rows = append(rows, row{{"Workload", w.name}, {"Reader", c.name},
			{"Source CPU, s", fixed(cpu, 2)}, {"CPU saving", times(peerCPU / cpu)},
			{"Sent, MB", megabytes(sent)}, {"Byte saving", times(peerSent / sent)}})
	}
	return rows
}

func (r row) judgedMemory(peak float64) row {
	return r.judged(fmt.Sprintf("under %d MiB", memoryLimitMiB), peak < memoryLimitMiB)
}

// memoryRows judges each stage by its worst run of all.
func memoryRows(r *results) []row {
	var rows []row
	for _, stage := range programNames {
		var peak float64
		var worst entry
		for _, e := range r.entries {
			if highest := r.series[e].quantile(memoryOf(stage), 1); highest > peak {
				peak, worst = highest, e
			}
		}
		if peak > 0 {
			rows = append(rows, row{{"Stage", stage}, {"Peak, MiB", fixed(peak, 0)}, {"In", worst.workload + ": " + worst.contender}}.
				judgedMemory(peak))
		}
	}
	return rows
}

// overheadRow judges a command that may take up to limit times as long as its peer.
func overheadRow(command string, peer, own series, limit float64) row {
	ratio := own.median(seconds) / peer.median(seconds)
	return row{{"Command", command}, {"Peer, s", spread(peer, seconds)}, {"walpipe, s", spread(own, seconds)}, {"Time taken", times(ratio)}}.
		judged(fmt.Sprintf("%gx or less", limit), ratio <= limit)
}

func upLatencyRows(r *results, w workload) []row {
	runs := r.of(w, upLatency)
	rate := runs.median(commitRate)
	return []row{row{{"Commits a second", fixed(rate, 0)}, {"p50, ms", spread(runs, latencyP50)}, {"p99, ms", spread(runs, latencyP99)}}.
		judged("the rate held, and p99 under 50 ms", rate >= heldRate*upLatencyRate && runs.median(latencyP99) < 50)}
}
