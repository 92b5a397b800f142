package apply

import (
	"unsafe"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pipe"
)

// batch holds parsed changes in a few flat slices, which are used again and again. It implements pipe.Lines.
type batch struct {
	shapes  *shapes
	changes []change
	values  []value
	text    []byte
}

// change is one I, U, D or T line. Its values are its shape's columns, then its identity.
type change struct {
	shape                 *shape
	firstValue, firstText uint32
	line                  int
}

type value struct {
	start, end uint32
	kind       format.Kind
	escaped    bool
	present    bool
}

// Add keeps a logical message as a row of a table that does not exist, for main to pass on.
func (b *batch) Add(line *format.Line, at pipe.Place) {
	if line.Action == format.Message {
		line = &format.Line{Action: format.Message, Columns: []format.Column{
			{Name: "prefix", Kind: format.String, Value: []byte(line.Prefix)}, {Name: "content", Kind: format.String, Value: line.Content},
		}}
	}
	if line.Action != format.Begin && line.Action != format.Commit {
		b.changes = append(b.changes, change{b.shapes.of(line), uint32(len(b.values)), uint32(len(b.text)), at.Line})
		b.addValues(line.Columns)
		b.addValues(line.Identity)
	}
}

func (b *batch) addValues(columns []format.Column) {
	for i := range columns {
		column, start := &columns[i], len(b.text)
		b.text = append(b.text, column.Value...)
		b.values = append(b.values, value{uint32(start), uint32(len(b.text)), column.Kind, column.Escaped, true})
	}
}

func (b *batch) Len() int { return len(b.changes) }

func (b *batch) Size() int {
	return len(b.text) + len(b.values)*int(unsafe.Sizeof(value{})) + len(b.changes)*int(unsafe.Sizeof(change{}))
}

func (b *batch) Truncate(length int) {
	if length < len(b.changes) {
		first := b.changes[length]
		b.changes, b.values, b.text = b.changes[:length], b.values[:first.firstValue], pipe.Shorten(b.text, int(first.firstText))
	}
}

func (b *batch) CopyTail(from int, to *batch) {
	if from == len(b.changes) {
		return
	}
	first := b.changes[from]
	to.text = append(to.text, b.text[first.firstText:]...)
	for _, c := range b.changes[from:] {
		c.firstValue, c.firstText = c.firstValue-first.firstValue, c.firstText-first.firstText
		to.changes = append(to.changes, c)
	}
	for _, v := range b.values[first.firstValue:] {
		v.start, v.end = v.start-first.firstText, v.end-first.firstText
		to.values = append(to.values, v)
	}
}

// valuesOf returns a change's values, followed by those of later changes.
func (b *batch) valuesOf(c *change) []value { return b.values[c.firstValue:] }
