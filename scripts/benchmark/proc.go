package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// ticksPerSecond is USER_HZ, which Linux fixes at 100.
const ticksPerSecond = 100

type processStat struct {
	parent                int
	ownTicks, reapedTicks int
}

func readStat(path string) (processStat, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return processStat{}, err
	}
	// The command's name comes second, and may hold spaces.
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	const parent, times = 1, 11
	if len(fields) < times+4 {
		return processStat{}, fmt.Errorf("%s is too short: %q", path, text)
	}
	var stat processStat
	var user, system, reapedUser, reapedSystem int
	_, err = fmt.Sscan(fields[parent]+" "+strings.Join(fields[times:], " "), &stat.parent, &user, &system, &reapedUser, &reapedSystem)
	stat.ownTicks, stat.reapedTicks = user+system, reapedUser+reapedSystem
	return stat, err
}

// cpuSeconds returns the time used by a process and its children, living or not.
func cpuSeconds(pid int) (float64, error) {
	path := fmt.Sprintf("/proc/%d/stat", pid)
	for {
		before, err := readStat(path)
		if err != nil {
			return 0, err
		}
		everyone, err := filepath.Glob("/proc/[0-9]*/stat")
		if err != nil {
			return 0, err
		}
		ticks := before.ownTicks + before.reapedTicks
		for _, other := range everyone {
			if stat, err := readStat(other); err == nil && stat.parent == pid {
				ticks += stat.ownTicks + stat.reapedTicks
			}
		}
		// A child reaped during the scan may have been missed.
		if after, err := readStat(path); err != nil || after.reapedTicks == before.reapedTicks {
			return float64(ticks) / ticksPerSecond, err
		}
	}
}

// peakMiB returns a running process's peak resident memory. VmHWM starts afresh
// at exec, whereas ru_maxrss would carry this program's own peak into the child.
func peakMiB(pid int) (float64, error) {
	kiB, err := numberAfter("VmHWM:", fmt.Sprintf("/proc/%d/status", pid))
	return kiB / 1024, err
}

// bytesOnLoopback counts the whole machine's loopback traffic, with TCP/IP headers.
func bytesOnLoopback() (float64, error) { return numberAfter(" lo:", "/proc/net/dev") }

func numberAfter(label, path string) (float64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), label)
	fields := strings.Fields(rest)
	if len(fields) == 0 {
		return 0, fmt.Errorf("no %q in %s", label, path)
	}
	return strconv.ParseFloat(fields[0], 64)
}
