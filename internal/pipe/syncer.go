package pipe

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/walpipe/walpipe/format"
)

// syncer makes a regular file the sink: what has been synced is safe.
type syncer struct {
	file    *os.File
	acks    *acks
	quit    chan struct{}
	running sync.WaitGroup

	mu    sync.Mutex
	stamp format.Stamp
	dirty bool
	err   error // a failed fsync may have dropped pages, so it is final
}

func startSyncer(file *os.File, acks *acks) *syncer {
	s := &syncer{file: file, acks: acks, quit: make(chan struct{})}
	s.running.Go(func() {
		for tick, stopping := time.Tick(time.Second), false; !stopping; s.sync() {
			select {
			case <-tick:
			case <-s.quit:
				stopping = true
			}
		}
	})
	return s
}

func (s *syncer) written(stamp format.Stamp) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stamp, s.dirty = stamp, true
	return s.err
}

func (s *syncer) sync() {
	s.mu.Lock()
	stamp, due := s.stamp, s.dirty && s.err == nil
	s.dirty = false
	s.mu.Unlock()
	if !due {
		return
	}
	if err := s.file.Sync(); err != nil {
		s.mu.Lock()
		s.err = fmt.Errorf("sync standard output: %v", errors.Unwrap(err)) //nolint:errorlint // as in Output.write
		s.mu.Unlock()
		return
	}
	s.acks.record(Report{Safe: []format.Stamp{stamp}})
}

func (s *syncer) stop() error {
	close(s.quit)
	s.running.Wait()
	return s.err
}
