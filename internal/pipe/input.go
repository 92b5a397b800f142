package pipe

import (
	"cmp"
	"os"
	"sync"

	"github.com/walpipe/walpipe/format"
)

// Input names what a sink reads.
type Input struct {
	Files []string `arg:"" optional:"" name:"file" help:"Files to read in order; - or none is standard input."`
	LineLimit
	// IgnorePositions means that the sink stores none.
	IgnorePositions bool `kong:"-"`
	// Until, if set, ends the input after that position.
	Until format.LSN `kong:"-"`
	// Reach, if set, tells whether the sink's server answers. It is called beside the sink's other work.
	Reach func() bool `kong:"-"`
	// Stdin stands in for standard input, inside another program.
	Stdin *os.File `kong:"-"`
}

// LineLimit is the flag of every program that reads lines.
type LineLimit struct {
	MaxLine uint32 `placeholder:"BYTES" help:"Refuse a longer line (default 1 GiB)."`
}

// Longest is the limit in effect.
func (l LineLimit) Longest() int { return cmp.Or(int(l.MaxLine), format.DefaultMaxLine) }

// Join runs a source and a sink inside this program, with a pipe between them, until both have ended.
func Join(source, sink func(*os.File) error) (sourceErr, sinkErr error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return err, nil
	}
	var running sync.WaitGroup
	running.Go(func() {
		defer writer.Close()
		sourceErr = source(writer)
	})
	sinkErr = sink(reader)
	_ = reader.Close()
	running.Wait()
	return sourceErr, sinkErr
}
