package pipe

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/health"
)

// Ack says what lets a source forget what it wrote.
type Ack string

// The values of --ack.
const (
	// AckAuto waits for a walpipe sink's word, or for fsync on a regular file.
	AckAuto Ack = "auto"
	// AckWrite trusts the write itself.
	AckWrite Ack = "write"
)

// Flags are those of every source.
type Flags struct {
	RequireSink bool `help:"Exit with status 75 unless a walpipe sink connects within 10 seconds."`
}

// flushSize is a write large enough to make system calls cheap and small enough to stay in cache.
const flushSize = 128 << 10

// Output is a source's standard output. One goroutine writes; any may ask what the sink holds.
type Output struct {
	// Buffer is where the source appends whole lines.
	Buffer []byte

	file               *os.File
	mode               fs.FileMode
	ack                Ack
	acks               *acks
	syncer             *syncer
	gone               func()
	missed             func() // set if a sink is required
	opened             time.Time
	ended              format.Stamp // of the last transaction in Buffer
	err                error        // of the first failed write; lines were dropped, so none may follow
	rows, transactions int          // in Buffer
	committed          []byte       // the timestamp of the last of those
	unclosed           bool         // a transaction has begun and not ended
}

// NewOutput wraps file. The context ends, with the cause, when the reader goes away.
func NewOutput(ctx context.Context, file *os.File, ack Ack, flags Flags) (context.Context, *Output, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	o := &Output{file: file, mode: info.Mode(), ack: ack, acks: newAcks(), gone: func() { cancel(errSinkGone) }}
	if flags.RequireSink {
		o.missed = func() { cancel(errNoSink) }
	}
	if o.isPipe() {
		growPipe(file)
		go o.watchReader(ctx)
	}
	return ctx, o, nil
}

func (o *Output) isPipe() bool { return o.mode&(fs.ModeNamedPipe|fs.ModeSocket) != 0 }

// Open writes the opening line. A source that can resume offers a sink the way to acknowledge.
// Origin is empty if the source has several.
func (o *Output) Open(origin string, resumable bool) error {
	opening := format.Control{Event: format.Open, Origin: origin}
	switch {
	case o.mode.IsRegular():
		if !endsInNewline(o.file) {
			o.Buffer = append(o.Buffer, '\n')
		}
		o.syncer = startSyncer(o.file, o.acks)
	case o.isPipe() && resumable && o.ack != AckWrite:
		if err := o.acks.listen(o.gone); err != nil {
			return err
		}
		opening.Socket, opening.Token = o.acks.listener.Addr().String(), o.acks.token
	}
	if o.missed != nil {
		time.AfterFunc(10*time.Second, func() {
			if !o.HasSink() {
				o.missed()
				_ = unix.Shutdown(int(o.file.Fd()), unix.SHUT_WR) // ends a write that nobody reads
			}
		})
	}
	o.Buffer, o.opened = format.AppendControl(o.Buffer, opening), time.Now()
	return o.Flush()
}

// Acknowledged reports whether anything will ever make Safe move, as far as is known now.
func (o *Output) Acknowledged() bool {
	return o.syncer != nil || o.ack == AckWrite || o.HasSink()
}

// IsDiscarded reports whether the output is /dev/null.
func (o *Output) IsDiscarded() bool {
	null, _ := os.Stat(os.DevNull)
	info, _ := o.file.Stat()
	return os.SameFile(null, info)
}

// Began notes that Buffer holds the start of a transaction.
func (o *Output) Began() { o.unclosed = true }

// Ended notes that Buffer ends with the transaction that has this stamp and timestamp.
func (o *Output) Ended(stamp *format.Stamp, timestamp []byte) {
	o.unclosed, o.ended, o.committed = false, *stamp, append(o.committed[:0], timestamp...)
	o.transactions++
}

// CountRow notes that Buffer holds one more.
func (o *Output) CountRow() { o.rows++ }

// InTransaction reports whether a transaction has begun and not ended.
func (o *Output) InTransaction() bool { return o.unclosed }

// Abort tells the reader to drop the unfinished transaction, if there is one.
func (o *Output) Abort() error {
	if o.unclosed {
		o.Buffer, o.unclosed = format.AppendControl(o.Buffer, format.Control{Event: format.Abort}), false
	}
	return o.Flush()
}

// Spill writes Buffer once it is full.
func (o *Output) Spill() error {
	if len(o.Buffer) < flushSize {
		return nil
	}
	return o.Flush()
}

// Flush writes Buffer.
func (o *Output) Flush() error {
	if len(o.Buffer) > 0 && o.err == nil {
		health.Busy()
		o.err = o.write()
		health.Idle()
		count(o.transactions, o.rows, len(o.Buffer), o.committed)
		o.transactions, o.rows = 0, 0
	}
	o.Buffer = Shorten(o.Buffer, 0)
	return o.err
}

func (o *Output) write() error {
	switch _, err := o.file.Write(o.Buffer); {
	case errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET):
		return errSinkGone
	case err != nil:
		// The cause stays out of the chain: a full disk must not pass for a lost connection.
		return fmt.Errorf("write standard output: %v", errors.Unwrap(err)) //nolint:errorlint
	case o.syncer != nil:
		return o.syncer.written(o.ended)
	case o.ack == AckWrite:
		o.acks.record(Report{Safe: []format.Stamp{o.ended}})
	}
	return nil
}
