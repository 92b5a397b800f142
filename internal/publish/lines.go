package publish

import (
	"bytes"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/lanes"
	"github.com/walpipe/walpipe/internal/pipe"
)

// text is lines as they were read. It implements pipe.Lines.
type text struct{ bytes []byte }

func (t *text) Add(line *format.Line, _ pipe.Place) {
	t.bytes = append(append(t.bytes, line.Raw...), '\n')
}
func (t *text) Len() int                    { return len(t.bytes) }
func (t *text) Size() int                   { return len(t.bytes) }
func (t *text) Truncate(length int)         { t.bytes = pipe.Shorten(t.bytes, length) }
func (t *text) CopyTail(from int, to *text) { to.bytes = append(to.bytes, t.bytes[from:]...) }

// addressed is text in which each row and logical message has been given a destination. It implements pipe.Lines.
type addressed[To lanes.Place | string] struct {
	text
	address func(*format.Line) To
	marks   []mark[To]
}

type mark[To lanes.Place | string] struct {
	start, end int
	action     format.Action
	to         To
}

func (a *addressed[To]) Add(line *format.Line, at pipe.Place) {
	m := mark[To]{start: len(a.bytes), action: line.Action}
	if line.Action != format.Begin && line.Action != format.Commit {
		m.to = a.address(line)
	}
	a.text.Add(line, at)
	m.end = len(a.bytes)
	a.marks = append(a.marks, m)
}

func (a *addressed[To]) Len() int { return len(a.marks) }

func (a *addressed[To]) Truncate(length int) {
	if length < len(a.marks) {
		a.text.Truncate(a.marks[length].start)
		a.marks = a.marks[:length]
	}
}

func (a *addressed[To]) CopyTail(from int, to *addressed[To]) {
	if from == len(a.marks) {
		return
	}
	offset := a.marks[from].start
	a.text.CopyTail(offset, &to.text)
	for _, m := range a.marks[from:] {
		m.start, m.end = m.start-offset, m.end-offset
		to.marks = append(to.marks, m)
	}
}

// line ends with its newline.
func (a *addressed[To]) line(m mark[To]) []byte { return a.bytes[m.start:m.end] }

// headerOf returns the header of a line that has been read before. It is valid until the parser's next use.
func headerOf(parser *format.Parser, line []byte) format.Header {
	parsed, err := parser.Parse(bytes.TrimSuffix(line, []byte{'\n'}))
	if err != nil {
		return format.Header{}
	}
	return parsed.Header()
}
