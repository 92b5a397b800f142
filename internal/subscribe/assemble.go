package subscribe

import (
	"bytes"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/pipe"
)

// run is the parts so far of a transaction that spans messages. They wait, still
// compressed, in a temporary file: the transaction may be large, and may never end.
type run struct {
	last  broker.Envelope
	file  *os.File
	sizes []int32
}

func (s *subscriber) dropRun(subject string) {
	if r := s.runs[subject]; r != nil {
		_ = r.file.Close()
		delete(s.runs, subject)
	}
}

// assemble writes what a message completes.
func (s *subscriber) assemble(subject string, envelope broker.Envelope, body []byte, name string) (err error) {
	r := s.runs[subject]
	if r != nil && (envelope.First == 0 || envelope.Writer != r.last.Writer || envelope.Number != r.last.Number+1) {
		s.dropRun(subject) // abandoned
		r = nil
	}
	switch {
	case r == nil && envelope.First != 0:
		return s.missedStart(envelope)
	case r == nil && !envelope.More:
		if envelope.Held.Batch == "" && s.covers(envelope.Held) {
			return nil
		}
		return s.emit(envelope.Held.Origin, name, &unpacker{emitter: s.emitter, bodies: bytes.NewReader(body), sizes: []int32{int32(len(body))}})
	case r == nil:
		r = &run{}
		if r.file, err = pipe.NewScratchFile(); err != nil {
			return err
		}
		s.runs[subject] = r
	}
	if _, err := r.file.Write(body); err != nil {
		return broker.SpoolError(err)
	}
	if r.last, r.sizes = envelope, append(r.sizes, int32(len(body))); envelope.More {
		return nil
	}
	defer s.dropRun(subject)
	return s.emit(envelope.Held.Origin, name, &unpacker{emitter: s.emitter, bodies: io.NewSectionReader(r.file, 0, math.MaxInt64), sizes: r.sizes})
}

// missedStart deals with the end of a transaction whose start has expired: for a reader that needs it, that is a gap.
func (s *subscriber) missedStart(envelope broker.Envelope) error {
	if _, known := s.position(&envelope.Held); !known || envelope.More || envelope.Held.Batch != "" || s.covers(envelope.Held) {
		return nil
	}
	stamp := envelope.Held
	stamp.Prev, stamp.Snapshot = stamp.Position, false
	return s.emit(stamp.Origin, "", bytes.NewReader(format.AppendHeartbeat(nil, &stamp, time.Now())))
}

// unpacker reads the text of compressed bodies, one at a time.
type unpacker struct {
	*emitter
	bodies io.Reader
	sizes  []int32
	unread []byte
}

func (u *unpacker) Read(p []byte) (n int, err error) {
	for len(u.unread) == 0 {
		if len(u.sizes) == 0 {
			return 0, io.EOF
		}
		u.body, u.sizes = slices.Grow(u.body[:0], int(u.sizes[0]))[:u.sizes[0]], u.sizes[1:]
		if _, err := io.ReadFull(u.bodies, u.body); err != nil {
			return 0, broker.SpoolError(err)
		}
		if u.text, err = broker.Unpack(u.body, u.text[:0]); err != nil {
			return 0, err
		}
		u.unread = u.text
	}
	n = copy(p, u.unread)
	u.unread = u.unread[n:]
	return n, nil
}
