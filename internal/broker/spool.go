package broker

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/klauspost/compress/s2"

	"github.com/walpipe/walpipe/internal/pipe"
)

// Spool keeps the text of a large transaction, compressed, in a temporary file until its end has arrived.
type Spool struct {
	file   *os.File
	writer *s2.Writer
	reader *s2.Reader
}

// NewSpool returns an empty one.
func NewSpool() (*Spool, error) {
	file, err := pipe.NewScratchFile()
	if err != nil {
		return nil, err
	}
	return &Spool{file: file, writer: s2.NewWriter(file, s2.WriterConcurrency(1))}, nil
}

// Add appends text, before the first Read.
func (s *Spool) Add(text []byte) error {
	_, err := s.writer.Write(text)
	return SpoolError(err)
}

// Read gives the text back.
func (s *Spool) Read(p []byte) (int, error) {
	if s.reader == nil {
		if err := s.writer.Close(); err != nil {
			return 0, SpoolError(err)
		}
		s.reader = s2.NewReader(io.NewSectionReader(s.file, 0, math.MaxInt64))
	}
	n, err := s.reader.Read(p)
	if errors.Is(err, io.EOF) {
		return n, io.EOF
	}
	return n, SpoolError(err)
}

// Close drops the file.
func (s *Spool) Close() { _ = s.file.Close() }

// ErrSpool is a failure of the temporary file, and no fault of the transaction in it.
var ErrSpool = errors.New("keep a large transaction in $TMPDIR")

// SpoolError wraps ErrSpool, unless err is nil. The cause stays out of the chain, or it could pass for a lost connection.
func SpoolError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %v", ErrSpool, err) //nolint:errorlint
}
