package pipe

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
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
		s.err = fmt.Errorf("sync standard output: %v", errors.Unwrap(err)) //nolint:errorlint // as in Flush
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

// reopen gives read access to an output that the shell opened for writing only.
func reopen(file *os.File) (*os.File, error) { return os.Open(fmt.Sprintf("/dev/fd/%d", file.Fd())) }

// endsInNewline is true of an empty file too, and false when in doubt.
func endsInNewline(file *os.File) bool {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return err == nil
	}
	reader, err := reopen(file)
	if err != nil {
		return false
	}
	defer func() { _ = reader.Close() }()
	var last [1]byte
	_, err = reader.ReadAt(last[:], info.Size()-1)
	return err == nil && last[0] == '\n'
}

// ReadBack makes Held answer for a regular file that is being appended to, by
// reading it through. It must come before Open. From, if set, is where the file was meant to start.
func (o *Output) ReadBack(from format.LSN) {
	if !o.mode.IsRegular() {
		return
	}
	reader, err := reopen(o.file)
	if err != nil {
		return // holding nothing only costs writing again
	}
	defer func() { _ = reader.Close() }()
	held, decoder := format.Ledger{}, format.NewDecoder(reader)
	var begun format.Stamp
	var last format.Action
	for line, err := decoder.Next(); err == nil || errors.Is(err, format.ErrCutShort); line, err = decoder.Next() {
		if err != nil {
			continue
		}
		if line.Action != format.Commit && line.Stamp.Origin != "" {
			begun = line.Stamp
		}
		// An empty transaction marks a gap. As a file's first, only from can show that.
		_, known := held[begun.Origin]
		marksGap := !known && from != 0 && last == format.Begin && line.Action == format.Commit && begun.Prev > from
		if last = line.Action; !marksGap && line.Action != format.Begin && line.Stamp.Position != 0 && line.Stamp.Position == begun.Position {
			_, _ = held.Admit(begun) // the file holds nothing beyond a gap
		}
	}
	o.acks.record(Report{Held: Stamps(held)})
}

// NewScratchFile returns a file for a large transaction, which is gone once it is closed.
func NewScratchFile() (*os.File, error) {
	file, err := os.CreateTemp("", "walpipe-")
	if err != nil {
		return nil, fmt.Errorf("keep a large transaction in $TMPDIR: %w", err)
	}
	return file, os.Remove(file.Name())
}

// Stamps lists a ledger for a Report.
func Stamps(ledger format.Ledger) []format.Stamp { return slices.Collect(maps.Values(ledger)) }
