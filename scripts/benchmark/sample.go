package main

import (
	"math"
	"slices"
)

// A metric is a quantity, and the process it belongs to if any.
type metric struct{ quantity, process string }

var (
	seconds       = metric{quantity: "seconds"}
	loopbackBytes = metric{quantity: "loopback bytes"}
	sourceBytes   = metric{quantity: "bytes from the source"}
	brokerBytes   = metric{quantity: "bytes from the broker"}
	commitRate    = metric{quantity: "commits a second"}
	rowsMoved     = metric{quantity: "rows"}
	finalLag      = metric{quantity: "seconds behind at the end"}
	recovery      = metric{quantity: "seconds to recover"}
	latencyP50    = metric{quantity: "p50 milliseconds"}
	latencyP99    = metric{quantity: "p99 milliseconds"}
)

func cpuOf(process string) metric    { return metric{"CPU seconds", process} }
func memoryOf(process string) metric { return metric{"peak MiB", process} }

// A sample is what one trial measured.
type sample map[metric]float64

// A series is one contender's runs on one workload.
type series []sample

func (s series) has(m metric) bool {
	_, ok := s[0][m]
	return ok
}

func (s series) quantile(m metric, q float64) float64 {
	values := make([]float64, len(s))
	for i, run := range s {
		values[i] = run[m]
	}
	return quantile(values, q)
}

func (s series) median(m metric) float64 { return s.quantile(m, 0.5) }

// quantile interpolates between the nearest values. It sorts them in place.
func quantile(values []float64, q float64) float64 {
	slices.Sort(values)
	rank := q * float64(len(values)-1)
	below, above := values[int(rank)], values[int(math.Ceil(rank))]
	return below + (above-below)*(rank-math.Floor(rank))
}

// results holds every series, in the order first measured.
type results struct {
	entries []entry
	series  map[entry]series
}

type entry struct{ workload, contender string }

func (r *results) add(w workload, c contender, s sample) {
	e := entry{w.name, c.name}
	if r.series[e] == nil {
		r.entries = append(r.entries, e)
	}
	r.series[e] = append(r.series[e], s)
}

func (r *results) of(w workload, c contender) series { return r.series[entry{w.name, c.name}] }
