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
	// Begin starts a transaction. First is its B line, or a row or message that stands outside B and C.
	Begin(first *format.Line, at Place) error
	// Add is given every line of the transaction, the first and last too.
	Add(line *format.Line, at Place) error
	Commit()
	Abort()
}

var errUnfinished = errors.New("the input ends inside this transaction, so none of it was taken")

// Framer finds the transactions in a sequence of lines.
type Framer struct {
	Collector Collector
	// open is the action of the line that began the present transaction, or 0.
	open     format.Action
	began    Place
	position format.LSN
}

// Accept takes the next line. After an error, End drops what is unfinished.
func (f *Framer) Accept(line *format.Line, at Place) error {
	standalone := line.Action == format.Message && (f.open != format.Begin || line.Stamp.Origin != "")
	var err error
	switch {
	case line.Control != nil:
		return f.control(line.Control.Event)
	case line.Action == format.Commit:
		err = f.checkCommit(line, at)
	case (line.Action == format.Begin || standalone) && f.open == format.Begin:
		err = fmt.Errorf("%s: a new transaction starts, but the one at line %d has no C line", at, f.began.Line)
	case line.Action == format.Begin || standalone:
		err = f.begin(line, at)
	case f.open == 0:
		line.Stamp = format.Stamp{} // a row cannot speak for an origin
		err = f.begin(line, at)
	}
	if err == nil {
		err = f.Collector.Add(line, at)
	}
	if err == nil && (line.Action == format.Commit || standalone) {
		f.commit()
	}
	return err
}

func (f *Framer) control(event format.Event) error {
	if f.endLooseRows(); f.open != 0 && event != format.Close {
		slog.Info("dropping a transaction that its source abandoned", "begun", f.began.String())
		f.abort()
	}
	return f.End()
}

func (f *Framer) begin(line *format.Line, at Place) error {
	f.endLooseRows()
	if err := f.Collector.Begin(line, at); err != nil {
		return err
	}
	f.open, f.began, f.position = line.Action, at, line.Stamp.Position
	return nil
}

func (f *Framer) checkCommit(line *format.Line, at Place) error {
	if f.open != format.Begin {
		f.abort() // the rows before it are the tail of a transaction
		return fmt.Errorf("%s: a C line without a B line: the start of its transaction is missing", at)
	}
	if line.Stamp.Position != f.position && line.Stamp.Position != 0 && f.position != 0 {
		return fmt.Errorf("%s: the C line has position %s, but its B line, line %d, has %s: lines are missing between them",
			at, line.Stamp.Position, f.began.Line, f.position)
	}
	return nil
}

// End is called where no transaction may be open. It drops one that is, and says so.
func (f *Framer) End() error {
	if f.endLooseRows(); f.open == 0 {
		return nil
	}
	f.abort()
	return fmt.Errorf("%s: %w", f.began, errUnfinished)
}

// endLooseRows commits the lines that came with no B line before them.
func (f *Framer) endLooseRows() {
	if f.inLooseRows() {
		f.commit()
	}
}

func (f *Framer) inLooseRows() bool { return f.open != 0 && f.open != format.Begin }

func (f *Framer) commit() {
	f.Collector.Commit()
	f.open = 0
}

func (f *Framer) abort() {
	if f.open != 0 {
		f.Collector.Abort()
		f.open = 0
	}
}
