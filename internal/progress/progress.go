// Package progress shows long work on a terminal, and does nothing elsewhere.
package progress

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"
)

// Meter counts units of work and redraws one line of standard error.
type Meter struct {
	unit    string
	total   int64
	done    atomic.Int64
	label   atomic.Pointer[string]
	stop    chan struct{}
	drawing sync.WaitGroup
}

// Start begins to show progress toward total, which is an estimate, or 0 if unknown.
func Start(label, unit string, total int64) *Meter {
	m := &Meter{unit: unit, total: total, stop: make(chan struct{})}
	m.Label(label)
	if term.IsTerminal(int(os.Stderr.Fd())) {
		m.drawing.Go(m.draw)
	}
	return m
}

// Label says what is being worked on now.
func (m *Meter) Label(label string) { m.label.Store(&label) }

// Add counts finished work.
func (m *Meter) Add(n int64) { m.done.Add(n) }

// Stop clears the line.
func (m *Meter) Stop() {
	close(m.stop)
	m.drawing.Wait()
}

func (m *Meter) draw() {
	const clearLine = "\r\x1b[K"
	defer fmt.Fprint(os.Stderr, clearLine)
	started := time.Now()
	for tick := time.Tick(250 * time.Millisecond); ; {
		select {
		case <-m.stop:
			return
		case <-tick:
		}
		done, share := m.done.Load(), ""
		if m.total > 0 {
			share = fmt.Sprintf(" (%d%%)", min(100*done/m.total, 99))
		}
		fmt.Fprintf(os.Stderr, "%s%.40s: %d %s%s, %.0f/s\r", clearLine, *m.label.Load(), done, m.unit, share,
			float64(done)/time.Since(started).Seconds())
	}
}
