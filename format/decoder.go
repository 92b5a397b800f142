package format

import (
	"bytes"
	"fmt"
	"io"
)

// DefaultMaxLine is the longest line that a new Decoder takes: PostgreSQL's own limit for a row's text.
const DefaultMaxLine = 1 << 30

const bufferSize = 256 << 10

// Decoder reads lines from a stream. It passes over blank lines, carriage returns and byte order marks.
type Decoder struct {
	// MaxLine is the length in bytes past which a line is refused.
	MaxLine int
	// SkimRows is for a reader that only passes rows on. Those in the usual spelling
	// then come with Action and Raw alone, and unchecked.
	SkimRows bool

	src     io.Reader
	readErr error
	buffer  []byte
	unread  []byte // the part of buffer not yet returned
	number  int
	parser  Parser
	skimmed Line
}

// NewDecoder returns a Decoder that reads src through a buffer of its own.
func NewDecoder(src io.Reader) *Decoder {
	return &Decoder{MaxLine: DefaultMaxLine, src: src}
}

// Reset makes the decoder read src from its first line, with the memory that it has.
func (d *Decoder) Reset(src io.Reader) { d.src, d.readErr, d.unread, d.number = src, nil, nil, 0 }

// LineError is a line that cannot be read.
type LineError struct {
	Number int
	Err    error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Number, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// Number returns the number of the line that Next returned last, counting from 1.
func (d *Decoder) Number() int { return d.number }

// Next returns the following line, a *LineError, or io.EOF at the end. The line
// reuses the previous one's memory. Reading can go on after a malformed line.
//
// A writer that is killed leaves half a line, and its successor's opening line
// abandons that. On one line, Next returns only the opening; a half line of its
// own is ErrCutShort, which is harmless if an opening follows.
func (d *Decoder) Next() (*Line, error) {
	text, err := d.nextText()
	if err != nil {
		return nil, err
	}
	if rest, usual := bytes.CutPrefix(text, []byte(`{"action":"`)); d.SkimRows && usual && len(rest) > 1 && rest[1] == '"' && Action(rest[0]).ChangesTable() {
		d.skimmed.Action, d.skimmed.Raw = Action(rest[0]), text
		return &d.skimmed, nil
	}
	line, err := d.parser.Parse(text)
	if err == nil {
		return line, nil
	}
	if start := bytes.LastIndex(text, []byte(controlStart+`"open"`)); start > 0 {
		if opening, err := d.parser.Parse(text[start:]); err == nil {
			return opening, nil
		}
	}
	if text[len(text)-1] == 0 { // what a power cut leaves of unsynced blocks
		err = ErrCutShort
	}
	return nil, &LineError{Number: d.number, Err: err}
}

func (d *Decoder) nextText() ([]byte, error) {
	for searched := 0; ; {
		end := bytes.IndexByte(d.unread[searched:], '\n')
		switch {
		case end >= 0:
			end += searched
		case len(d.unread) > d.MaxLine || d.readErr == io.EOF && len(d.unread) > 0: //nolint:errorlint // Read returns it bare
			end = len(d.unread)
		case d.readErr != nil:
			return nil, d.readErr
		default:
			searched = len(d.unread)
			d.fill()
			continue
		}
		d.number++
		if end > d.MaxLine {
			d.unread, d.readErr = nil, &LineError{Number: d.number, Err: fmt.Errorf("the line is longer than %d bytes", d.MaxLine)}
			return nil, d.readErr
		}
		text := d.unread[:end]
		d.unread, searched = d.unread[min(end+1, len(d.unread)):], 0
		if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); len(text) > 0 {
			return text, nil
		}
	}
}

// fill reads once more. The buffer grows for a long line and shrinks after it.
func (d *Decoder) fill() {
	kept := len(d.unread)
	switch {
	case kept == len(d.buffer):
		size := 2 * kept
		if size >= d.MaxLine {
			size = d.MaxLine + 1 // the byte that shows a line to be too long must not cost another buffer
		}
		d.buffer = make([]byte, max(size, bufferSize))
	case kept < bufferSize/2 && len(d.buffer) > 4*bufferSize:
		d.buffer = make([]byte, bufferSize)
	}
	if kept > 0 && &d.unread[0] != &d.buffer[0] {
		copy(d.buffer, d.unread)
	}
	n, err := d.src.Read(d.buffer[kept:])
	d.unread, d.readErr = d.buffer[:kept+n], err
}
