package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
)

// rowLines sums up the inserts, updates and deletes that a contender printed.
type rowLines struct {
	count    int
	checksum uint32
}

// intoPipe arranges cmd to write into a pipe that this program reads, up to the backlog's marker.
func (t *trial) intoPipe(cmd *exec.Cmd, printsJSON bool) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	t.cleanups = append(t.cleanups, func() { w.Close() })
	cmd.Stdout = w
	t.add(cmd)
	t.printed = make(chan error, 1)
	go func() {
		defer r.Close()
		lines, err := readRowLines(r, endOfBacklog)
		if err == nil && printsJSON {
			err = t.checkRowLines(lines)
		}
		t.printed <- err
		_, _ = io.Copy(io.Discard, r) // the writer must be able to end cleanly
	}()
	return nil
}

func (t *trial) awaitRowLines() error {
	select {
	case err := <-t.printed:
		return err
	case <-t.Context.Done():
		return context.Cause(t.Context)
	}
}

// checkRowLines holds every contender to the same bytes: the workloads have
// none of the values on which pgcapture differs from wal2json.
func (b *backlog) checkRowLines(got rowLines) error {
	if got.count < b.workload.transactions {
		return fmt.Errorf("only %d row lines for %d transactions", got.count, b.workload.transactions)
	}
	if b.rowLines == nil {
		b.rowLines = &got
	}
	if got != *b.rowLines {
		return fmt.Errorf("the row lines differ: %+v, but the first run gave %+v", got, *b.rowLines)
	}
	return nil
}

func readRowLines(r io.Reader, lastMarker string) (rowLines, error) {
	var sum rowLines
	lines := bufio.NewReaderSize(r, 1<<20)
	action, marker := []byte(`{"action":"`), []byte(lastMarker)
	for {
		line, err := lines.ReadSlice('\n')
		if err != nil {
			return sum, err
		}
		if rest, ok := bytes.CutPrefix(line, action); ok && (rest[0] == 'I' || rest[0] == 'U' || rest[0] == 'D') {
			sum.count++
			sum.checksum = crc32.Update(sum.checksum, castagnoli, line)
		}
		if bytes.Contains(line, marker) {
			return sum, nil
		}
	}
}

// castagnoli has a CPU instruction, so checking takes little from the run being timed.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)
