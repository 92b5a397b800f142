package pipe

import (
	"fmt"
	"os"
	"unsafe"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
)

// Lines is a sink's own store for the lines of a batch. Its length is in units of its own choosing.
type Lines[Self any] interface {
	Add(line *format.Line, at Place)
	Len() int
	// Size is the memory in use.
	Size() int
	Truncate(length int)
	// CopyTail appends everything from an earlier length on to another store, which is empty.
	CopyTail(from int, to Self)
}

// Batch is what a sink is given at one time: whole transactions, of which the
// first may be the end of a large one; or else one more piece of a large one.
type Batch[L Lines[L]] struct {
	Transactions []Transaction
	Lines        L
	// Full means that the input is ahead of the sink.
	Full bool
	// Timestamp is that of the last transaction to begin.
	Timestamp []byte

	rows, bytes int
}

// Transaction is a source transaction, or the piece of a large one that fits in a batch.
type Transaction struct {
	Stamp format.Stamp
	At    Place
	// LastLine is the number of its last line so far.
	LastLine int
	// From and To bound its lines.
	From, To int
	// Continued has earlier pieces, and Unfinished has later ones. Aborted takes the earlier ones back.
	Continued, Unfinished, Aborted bool
	// Loose lines came with no B line, and need not stay together.
	Loose bool
}

// batcher fills one batch while the sink works on the other.
type batcher[L Lines[L]] struct {
	limit int
	// until, if set, is the last position to take. passed means that the input has shown all up to it.
	until        format.LSN
	passed       bool
	filling, cut *Batch[L]
}

func (b *batcher[L]) last() *Transaction {
	return &b.filling.Transactions[len(b.filling.Transactions)-1]
}

func (b *batcher[L]) Begin(first *format.Line, at Place) error {
	if b.until != 0 && first.Stamp.Split {
		return fault.Fixf("leave out --until", "%s: the input is split into lanes, which share no order to stop in", at)
	}
	if b.until != 0 && first.Stamp.Position > b.until {
		b.passed = b.passed || first.Stamp.Prev <= b.until
		return errEnded
	}
	length := b.filling.Lines.Len()
	b.filling.Timestamp = append(b.filling.Timestamp[:0], first.Timestamp...)
	b.filling.Transactions = append(b.filling.Transactions,
		Transaction{Stamp: first.Stamp, At: at, From: length, To: length, Unfinished: true, Loose: first.Action != format.Begin})
	return nil
}

func (b *batcher[L]) Add(line *format.Line, at Place) error {
	if b.filling.bytes += len(line.Raw) + 1; line.Action.ChangesTable() {
		b.filling.rows++
	}
	b.filling.Lines.Add(line, at)
	last := b.last()
	last.To, last.LastLine = b.filling.Lines.Len(), at.Line
	return nil
}

func (b *batcher[L]) Commit() {
	last := b.last()
	last.Unfinished, b.passed = false, b.until != 0 && last.Stamp.Position == b.until
}

func (b *batcher[L]) reached() bool { return b.passed }

func (b *batcher[L]) Abort() {
	last := b.last()
	if b.filling.Lines.Truncate(last.From); last.Continued {
		last.To, last.Unfinished, last.Aborted = last.From, false, true
	} else {
		b.filling.Transactions = b.filling.Transactions[:len(b.filling.Transactions)-1]
	}
}

func (b *batcher[L]) size() int {
	return b.filling.Lines.Size() + len(b.filling.Transactions)*int(unsafe.Sizeof(Transaction{}))
}

// ready means that a transaction has ended.
func (b *batcher[L]) ready() bool {
	return len(b.filling.Transactions) > 0 && !b.filling.Transactions[0].Unfinished
}

// full means that reading must wait.
func (b *batcher[L]) full() bool {
	return b.size() >= b.limit && (b.ready() || b.filling.Lines.Len() > 0)
}

// take returns the batch, and keeps an unfinished transaction back unless that is all there is.
func (b *batcher[L]) take() *Batch[L] {
	last := *b.last()
	b.filling.Full = b.full()
	b.cut, b.filling = b.filling, b.cut
	b.filling.Transactions, b.filling.rows, b.filling.bytes = b.filling.Transactions[:0], 0, 0
	b.filling.Timestamp = append(b.filling.Timestamp[:0], b.cut.Timestamp...)
	b.filling.Lines.Truncate(0)
	switch count := len(b.cut.Transactions); {
	case !last.Unfinished:
		return b.cut
	case count > 1:
		b.cut.Lines.CopyTail(last.From, b.filling.Lines)
		b.cut.Transactions = b.cut.Transactions[:count-1]
	case last.Loose:
		b.cut.Transactions[0].Unfinished = false
	default:
		last.Continued = true
	}
	last.From, last.To = 0, b.filling.Lines.Len()
	b.filling.Transactions = append(b.filling.Transactions, last)
	return b.cut
}

// Shorten cuts a buffer that is used again and again, and lets go of its memory if a huge row made it grow.
func Shorten(buffer []byte, length int) []byte {
	const huge = 24 << 20
	if length == 0 && cap(buffer) > huge {
		return nil
	}
	return buffer[:length]
}

// NewScratchFile returns a file for a large transaction, which is gone once it is closed.
func NewScratchFile() (*os.File, error) {
	file, err := os.CreateTemp("", "walpipe-")
	if err != nil {
		return nil, fmt.Errorf("keep a large transaction in $TMPDIR: %w", err)
	}
	return file, os.Remove(file.Name())
}
