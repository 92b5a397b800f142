package main

import (
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

func (t *trial) startMeter() (err error) {
	t.baseline, err = t.readCounters()
	t.began = time.Now()
	return err
}

// stopMeter fills the sample while the stages still run, and so still have a peak memory to read.
func (t *trial) stopMeter() error {
	ended := time.Now()
	counters, err := t.readCounters()
	if err != nil {
		return err
	}
	for m, value := range counters {
		t.sample[m] = value - t.baseline[m]
	}
	for _, stage := range t.Stages() {
		peak, err := peakMiB(stage.Process.PID())
		if err != nil {
			return err
		}
		t.sample[memoryOf(stage.Name)] = max(peak, t.sample[memoryOf(stage.Name)])
	}
	if t.subscribed && t.contender.drive == nil {
		if t.began, err = t.firstApplyWorkerStart(); err != nil {
			return err
		}
	}
	t.sample[seconds] = ended.Sub(t.began).Seconds()
	return nil
}

// readCounters reads everything that only grows. Processes of one name add up.
func (t *trial) readCounters() (sample, error) {
	names := map[int]string{t.writer.PID(): "source"}
	for _, worker := range t.workers {
		names[worker.PID()] = "target"
	}
	if t.broker != nil {
		names[t.broker.PID()] = "broker"
	}
	counters := sample{}
	for _, stage := range t.Stages() { // they have no children, and may be hundreds
		stat, err := readStat(fmt.Sprintf("/proc/%d/stat", stage.Process.PID()))
		if err != nil {
			return nil, err
		}
		counters[cpuOf(stage.Name)] += float64(stat.ownTicks) / ticksPerSecond
	}
	for pid, name := range names {
		used, err := cpuSeconds(pid)
		if err != nil {
			return nil, err
		}
		counters[cpuOf(name)] += used
	}
	for m, proxy := range t.proxies {
		counters[m] = float64(proxy.BytesToClient())
	}
	var err error
	counters[loopbackBytes], err = bytesOnLoopback()
	return counters, err
}

// firstApplyWorkerStart keeps the launcher's delay out of a subscription's time.
func (t *trial) firstApplyWorkerStart() (time.Time, error) {
	const query = "SELECT backend_start FROM pg_stat_subscription JOIN pg_stat_activity USING (pid) WHERE relid IS NULL ORDER BY 1"
	first := time.Now()
	for _, worker := range t.workers {
		var started time.Time
		err := withConn(t.Context, worker.DSN(benchDB), func(conn *pgx.Conn) error {
			return conn.QueryRow(t.Context, query).Scan(&started)
		})
		if err != nil {
			return first, err
		}
		if started.Before(first) {
			first = started
		}
	}
	return first, nil
}
