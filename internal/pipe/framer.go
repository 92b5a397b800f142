package pipe

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/walpipe/walpipe/format"
)

// Place is where a line stands in the input.
type Place struct {
	File string
	Line int
}

func (p Place) String() string { return fmt.Sprintf("%s, line %d", p.File, p.Line) }

// Collector receives whole transactions, a line at a time. Lines are valid only during the call.
type Collector interface {
	// Begin starts a transaction. First is its B line; or else its first row or
	// message, which stands outside B and C and is passed to Add as well.
	Begin(first *format.Line, at Place) error
	Add(line *format.Line, at Place) error
	// Commit ends the transaction. Last is its C line, or nil if it had no B line.
	Commit(last *format.Line)
	// Abort drops the transaction.
	Abort()
}

var errUnfinished = errors.New("the input ends inside this transaction, so none of it was taken")

// framer finds the transactions in a sequence of lines.
type framer struct {
	collector Collector
	// open is the action of the line that began the present transaction, or 0.
	open     format.Action
	began    Place
	position format.LSN
}

func (f *framer) accept(line *format.Line, at Place) error {
	switch {
	case line.Control != nil:
		if f.endLooseRows(); f.open != 0 && line.Control.Event == format.Close {
			return f.unfinished()
		} else if f.open != 0 {
			slog.Info("dropping a transaction that its source abandoned", "begun", f.began.String())
			f.abort()
		}
		return nil
	case line.Action == format.Commit:
		return f.commit(line, at)
	case f.open == format.Begin && (line.Action == format.Begin || line.Action == format.Message && line.Stamp.Origin != ""):
		return fmt.Errorf("%s: a new transaction starts, but the one at line %d has no C line", at, f.began.Line)
	case line.Action == format.Begin:
		return f.begin(line, at)
	case f.open != format.Begin && line.Action == format.Message:
		if err := f.begin(line, at); err != nil {
			return err
		}
		defer f.endLooseRows()
	case f.open == 0:
		line.Stamp = format.Stamp{} // a row cannot speak for an origin
		if err := f.begin(line, at); err != nil {
			return err
		}
	}
	return f.collector.Add(line, at)
}

func (f *framer) begin(line *format.Line, at Place) error {
	f.endLooseRows()
	if err := f.collector.Begin(line, at); err != nil {
		return fmt.Errorf("%s: %w", at, err)
	}
	f.open, f.began, f.position = line.Action, at, line.Stamp.Position
	return nil
}

func (f *framer) commit(line *format.Line, at Place) error {
	if f.open != format.Begin {
		f.abort() // the rows before it are the tail of a transaction
		return fmt.Errorf("%s: a C line without a B line: the start of its transaction is missing", at)
	}
	if line.Stamp.Position != f.position && line.Stamp.Position != 0 && f.position != 0 {
		return fmt.Errorf("%s: the C line has position %s, but its B line, line %d, has %s: lines are missing between them",
			at, line.Stamp.Position, f.began.Line, f.position)
	}
	f.collector.Commit(line)
	f.open = 0
	return nil
}

// endLooseRows commits the lines that came with no B line before them.
func (f *framer) endLooseRows() {
	if f.open != 0 && f.open != format.Begin {
		f.collector.Commit(nil)
		f.open = 0
	}
}

func (f *framer) abort() {
	if f.open != 0 {
		f.collector.Abort()
		f.open = 0
	}
}

func (f *framer) unfinished() error { return fmt.Errorf("%s: %w", f.began, errUnfinished) }
