package pipe

import (
	"errors"
	"fmt"
	"os"

	"github.com/walpipe/walpipe/format"
)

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
