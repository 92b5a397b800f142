package main

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

type cell struct{ heading, text string }

// A row is a line of a Markdown table. The first row's headings head the table.
type row []cell

func (r row) judged(target string, met bool) row {
	result := "**missed**"
	if met {
		result = "met"
	}
	return append(r, cell{"Target", target}, cell{"Result", result})
}

func (r row) untargeted() row { return append(r, cell{"Target", "none"}, cell{"Result", ""}) }

func (r *rig) report(chosen []leg, measured *results) {
	var settings []string
	for _, name := range slices.Sorted(maps.Keys(serverSettings)) {
		settings = append(settings, name+"="+serverSettings[name])
	}
	fmt.Printf("PostgreSQL %d, %s, %d cores, scale %g. Medians of %d runs, with the range in brackets.\nEvery run's rows were checked. Servers: %s.\n",
		r.source.Version(), runtime.Version(), runtime.NumCPU(), r.Scale, r.Runs, strings.Join(settings, ", "))
	if r.Profiles != "" {
		fmt.Println("The stages were being profiled, which slows them.")
	}
	for _, l := range chosen {
		var rows []row
		for _, w := range l.workloads {
			rows = append(rows, l.rows(measured, w)...)
		}
		printTable(l.title, rows)
	}
	printTable("Peak resident memory", memoryRows(measured))
	printTable("CPU seconds (and peak MiB) by process, and all traffic on loopback", costRows(measured))
}

func costRows(r *results) []row {
	processes := slices.Concat([]string{"source", "target", "broker", "pg_recvlogical", "pg_dump", "pg_restore"}, programNames)
	processes = slices.DeleteFunc(processes, func(process string) bool {
		return !slices.ContainsFunc(r.entries, func(e entry) bool { return r.series[e].has(cpuOf(process)) })
	})
	var rows []row
	for _, e := range r.entries {
		runs := r.series[e]
		if runs.has(sourceBytes) || runs.has(brokerBytes) {
			continue // a proxy was in the way
		}
		cells := row{{"Workload", e.workload}, {"Run", e.contender}, {"Seconds", fixed(runs.median(seconds), 2)}}
		for _, process := range processes {
			var text string
			if runs.has(cpuOf(process)) {
				text = fixed(runs.median(cpuOf(process)), 2)
			}
			if runs.has(memoryOf(process)) {
				text += " (" + fixed(runs.median(memoryOf(process)), 0) + ")"
			}
			cells = append(cells, cell{process, text})
		}
		rows = append(rows, append(cells, cell{"Wire, MB", megabytes(runs.median(loopbackBytes))}))
	}
	return rows
}

func printTable(title string, rows []row) {
	if len(rows) == 0 {
		return
	}
	fmt.Printf("\n### %s\n\n", title)
	for _, c := range rows[0] {
		fmt.Printf("| %s ", c.heading)
	}
	fmt.Printf("|\n%s|\n", strings.Repeat("|---", len(rows[0])))
	for _, r := range rows {
		for _, c := range r {
			fmt.Printf("| %s ", c.text)
		}
		fmt.Println("|")
	}
}

func fixed(value float64, decimals int) string { return strconv.FormatFloat(value, 'f', decimals, 64) }
func times(ratio float64) string               { return fixed(ratio, 2) + "x" }
func megabytes(bytes float64) string           { return fixed(bytes/1e6, 1) }

func spread(runs series, m metric) string {
	return fmt.Sprintf("%.2f (%.2f–%.2f)", runs.median(m), runs.quantile(m, 0), runs.quantile(m, 1))
}
