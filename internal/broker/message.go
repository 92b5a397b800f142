package broker

import (
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"

	"github.com/walpipe/walpipe/format"
)

const (
	// headerName is the header that holds a message's Envelope, as JSON.
	headerName = "Walpipe"
	// packedVersion and eventVersion tell the two kinds of message apart.
	packedVersion, eventVersion = 1, 2
	// MaxText is the most text in one message.
	MaxText = 1 << 20
)

// Envelope describes a message. Its body is a zstd frame of lines from one origin:
// whole transactions, or one part of a run of messages that together hold whole transactions.
type Envelope struct {
	Version int `json:"v"`
	// Writer and Number name the message: a run of natspub, and a count within its subject.
	Writer string `json:"writer"`
	Number uint64 `json:"n"`
	// First is set on the later parts of a run. It is the stream sequence of the first.
	First uint64 `json:"first,omitzero"`
	// More means that the run goes on.
	More bool `json:"more,omitzero"`
	// Ready is the position of a snapshot in lanes, once the run has all of it but the C line.
	Ready format.LSN `json:"ready,omitzero"`
	// Held is the furthest transaction that the subject holds whole, with this message. Only its Origin is set if there is none.
	Held format.Stamp `json:"held"`
	// Split is set on the default lane of an origin that has others.
	Split Split `json:"split,omitzero"`
	// Begin is set on a plain event, and on no other message. It is the B line of its transaction.
	Begin jsontext.Value `json:"begin,omitzero"`
	EventKind
}

// Split is how natspub divides an origin.
type Split struct {
	Layout format.Layout `json:"layout"`
	// Since is set while that is changing: all up to this position was divided as Former says.
	Since  format.LSN    `json:"since,omitzero"`
	Former format.Layout `json:"former,omitzero"`
}

// Is reports whether two envelopes name the same message.
func (e Envelope) Is(other Envelope) bool {
	return e.Writer == other.Writer && e.Number == other.Number
}

// Options that are constant cannot fail.
var (
	compressor, _   = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(MaxText))
	decompressor, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxText))
)

// Pack makes a message, whose body is appended to buffer.
func Pack(stream string, envelope Envelope, text, buffer []byte) (*nats.Msg, error) {
	envelope.Version = packedVersion
	header, err := json.Marshal(envelope)
	return &nats.Msg{
		Subject: Subject(stream, envelope.Held.Origin), Header: nats.Header{headerName: {string(header)}},
		Data: compressor.EncodeAll(text, buffer),
	}, err
}

// Unpack appends a message's text to buffer.
func Unpack(body, buffer []byte) ([]byte, error) {
	text, err := decompressor.DecodeAll(body, buffer)
	if err != nil {
		return buffer, fmt.Errorf("the message is damaged, or holds more than %d bytes: %v", MaxText, err) //nolint:errorlint // not a lost connection
	}
	return text, nil
}

// ErrNewerFormat is a message that only a later release can read.
var ErrNewerFormat = errors.New("the message has a newer format than this release reads; upgrade walpipe")

// ReadEnvelope refuses a message that is not walpipe's, or that claims an origin other than its subject's.
func (s *Stream) ReadEnvelope(subject string, sequence uint64, header nats.Header) (e Envelope, err error) {
	text := header.Get(headerName)
	switch err := json.Unmarshal([]byte(text), &e); {
	case e.Version > eventVersion:
		return e, ErrNewerFormat
	case err != nil || e.Version < 1:
		return e, errors.New("the message was not written by natspub")
	case s.HasEvents() != (e.Version == eventVersion): // no subject vouches for a plain event's origin
		return e, errors.New("the message is of the wrong kind for this stream")
	case e.Version == eventVersion:
		return s.ofEvent(e, sequence)
	case e.Begin != nil || Subject(s.written, e.Held.Origin) != subject:
		return e, fmt.Errorf("the message claims to come from %.100q, whose subject this is not", e.Held.Origin)
	}
	return e, nil
}
