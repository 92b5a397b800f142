package pipe

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
)

// errEnded is a clean end of the input. It is not io.EOF, which a lost connection gives too.
var errEnded = errors.New("end of input")

// source is a running program at the other end of the input.
type source struct {
	*link
	origin string
}

// intake reads the input into a sink. It holds the lock except while it waits,
// so the sink can take what has arrived whenever the input pauses.
type intake struct {
	batcher interface {
		ready() bool
		full() bool
		reached() bool
	}
	stdin   *os.File
	maxLine int
	framer  Framer
	// orphaned is called when a live source dies.
	orphaned func()
	reach    func() bool
	wake     chan struct{}
	// asked means that the source wants the sink's positions again.
	asked atomic.Bool

	mu      sync.Mutex
	room    sync.Cond
	greeted *source // not yet told what the sink holds
	live    bool    // a running source has opened and not closed
	offered bool    // the same, whether or not it could be reached
	closed  bool    // it has closed, and waits for the last word, which a wrapper that holds the pipe must not delay
	started bool
	end     error // errEnded after a clean end
}

func (in *intake) run(files []string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	err := in.readAll(files)
	err = cmp.Or(err, in.framer.End())
	switch cutShort := errors.Is(err, errUnfinished) || errors.Is(err, format.ErrCutShort); {
	case in.offered && cutShort:
		in.end = fault.Restart(fmt.Errorf("the source died: %w", err))
	case in.live && err == nil:
		in.end = fault.Restart(errors.New("the source died: the input ends without its closing line"))
	case err == nil:
		in.end = errEnded
	default:
		in.end = err
	}
	signal(in.wake)
}

func (in *intake) readAll(files []string) error {
	var torn error // half a line, which is excused if an opening follows
	for _, name := range files {
		file := in.stdin
		if name == "-" {
			name = "standard input"
		} else {
			var err error
			if file, err = os.Open(name); err != nil {
				return err
			}
		}
		err := in.read(file, name, &torn)
		_ = file.Close()
		if err != nil {
			return err
		}
	}
	return torn
}

func (in *intake) read(file *os.File, name string, torn *error) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	decoder := format.NewDecoder(pausingReader{in, file})
	decoder.MaxLine = in.maxLine
	for {
		line, err := decoder.Next()
		opening := err == nil && line.Control != nil && line.Control.Event == format.Open
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case *torn != nil && !opening:
			return *torn
		case errors.Is(err, format.ErrCutShort):
			*torn = fmt.Errorf("%s, %w", name, err)
			continue
		case err != nil:
			return fmt.Errorf("%s, %w", name, err)
		case opening:
			*torn = nil
			in.greet(line.Control, info.Mode().IsRegular())
		case line.Control != nil && line.Control.Event == format.Close:
			if in.live && line.Control.Failed {
				return errors.New("the source has stopped with an error; its own message says what to do")
			}
			in.closed, in.live, in.offered = in.live, false, false
			signal(in.wake)
		}
		in.started = true
		if err := in.framer.Accept(line, Place{name, decoder.Number()}); err != nil {
			return err
		}
		if in.batcher.reached() {
			return errEnded
		}
		for in.batcher.full() {
			signal(in.wake)
			in.room.Wait()
		}
	}
}

type pausingReader struct {
	in   *intake
	file *os.File
}

func (r pausingReader) Read(p []byte) (int, error) {
	if r.in.framer.inLooseRows() && unreadBytes(r.file) == 0 { // until then, a C line may yet show them to be the tail of a transaction
		r.in.framer.endLooseRows()
	}
	if r.in.batcher.ready() {
		signal(r.in.wake)
	}
	r.in.mu.Unlock()
	defer r.in.mu.Lock()
	return r.file.Read(p)
}
