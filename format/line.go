// Package format reads and writes walpipe's lines: wal2json format 2, plus the
// fields that let a sink take each transaction exactly once. docs/format.md is
// the specification.
package format

// Version is the format's version, stated in every opening line.
const Version = 1

// Action says what a line stands for.
type Action byte

// The actions of wal2json format 2.
const (
	Begin    Action = 'B'
	Insert   Action = 'I'
	Update   Action = 'U'
	Delete   Action = 'D'
	Truncate Action = 'T'
	Message  Action = 'M'
	Commit   Action = 'C'
)

// ChangesTable reports whether lines with this action name a table.
func (a Action) ChangesTable() bool {
	return a == Insert || a == Update || a == Delete || a == Truncate
}

// Line is one decoded line. Fields that the line lacks are zero.
type Line struct {
	Action Action
	// Raw is the line as it was read, without its line ending.
	Raw []byte

	XID       uint32
	Timestamp []byte
	LSN       LSN
	NextLSN   LSN
	// Stamp is whole on a Begin and on a Message that stands alone. A Commit repeats only Position.
	Stamp Stamp

	Schema, Table string
	// Columns is the new row. A column that is absent keeps its value.
	Columns []Column
	// Identity finds the old row.
	Identity []Column

	Transactional bool
	Prefix        string
	Content       []byte
	// Control is set on the Message lines that a source writes about the pipe itself.
	Control *Control
}

// Kind is the JSON type of a column's value.
type Kind byte

// The kinds of value. A json column or an array is a String.
const (
	Null Kind = iota
	Bool
	Number
	String
)

// Column is one named value of a row.
type Column struct {
	Name string
	// Type is the source's name for the type. It is information, not safe as SQL.
	Type string
	// Value is the text, with JSON's quotes and escapes removed.
	Value []byte
	Kind  Kind
	// Escaped is false only if Value holds no quote, backslash or control character.
	Escaped bool
}

// Event is what a control line announces.
type Event string

// The events of the pipe protocol.
const (
	// Open starts a source's output, and abandons a transaction left unfinished before it.
	Open Event = "open"
	// Abort abandons the unfinished transaction.
	Abort Event = "abort"
	// Close ends a source's output in good order.
	Close Event = "close"
)

// Control is the top-level "walpipe" field, which no logical message's content can produce.
type Control struct {
	Event Event `json:"event"`
	// Version is a float only so that every JSON spelling of it is read.
	Version float64 `json:"version,omitzero"`
	// Origin is set by a source that has only one.
	Origin string `json:"source,omitzero"`
	// Socket and Token let one sink connect to the source and acknowledge.
	Socket string `json:"socket,omitzero"`
	Token  string `json:"token,omitzero"`
	// Failed, on a closing line, says that the source stopped with an error that needs a person.
	Failed bool `json:"failed,omitzero"`
}
