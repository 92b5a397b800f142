package publish

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/klauspost/compress/s2"

	"github.com/walpipe/walpipe/internal/pipe"
)

// spool keeps the rows of a large transaction, compressed, each after a byte that has its lane.
type spool struct {
	file   *os.File
	writer *s2.Writer
}

func newSpool() (*spool, error) {
	file, err := pipe.NewScratchFile()
	return &spool{file, s2.NewWriter(file, s2.WriterConcurrency(1))}, err
}

func (s *spool) add(lane int, line []byte) error {
	_, err := s.writer.Write([]byte{byte(lane)})
	if err == nil {
		_, err = s.writer.Write(line)
	}
	return spoolError(err)
}

func (s *spool) each(do func(lane int, line []byte) error) error {
	if err := s.writer.Close(); err != nil {
		return spoolError(err)
	}
	rows := bufio.NewReader(s2.NewReader(io.NewSectionReader(s.file, 0, math.MaxInt64)))
	for {
		lane, err := rows.ReadByte()
		if errors.Is(err, io.EOF) {
			return nil
		}
		line, lineErr := rows.ReadBytes('\n')
		if err := cmp.Or(err, lineErr); err != nil {
			return spoolError(err)
		}
		if err := do(int(lane), line); err != nil {
			return err
		}
	}
}

func (s *spool) close() { _ = s.file.Close() }

func spoolError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("keep a large transaction in $TMPDIR: %w", err)
}
