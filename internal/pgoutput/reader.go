package pgoutput

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/walpipe/walpipe/format"
)

// reader takes fields off the front of a message. Past the end it fails, and returns zeros.
type reader struct {
	data   []byte
	failed bool
}

var zeros [8]byte

func (r *reader) take(n int) []byte {
	if n < 0 || n > len(r.data) {
		r.failed = true
		return zeros[:]
	}
	field := r.data[:n]
	r.data = r.data[n:]
	return field
}

func (r *reader) byte() byte      { return r.take(1)[0] }
func (r *reader) uint16() uint16  { return binary.BigEndian.Uint16(r.take(2)) }
func (r *reader) uint32() uint32  { return binary.BigEndian.Uint32(r.take(4)) }
func (r *reader) lsn() format.LSN { return format.LSN(binary.BigEndian.Uint64(r.take(8))) }

func (r *reader) cstring() []byte {
	text := r.take(bytes.IndexByte(r.data, 0))
	r.byte()
	return text
}

// Epoch is the zero of PostgreSQL's clock.
var Epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func (r *reader) time() time.Time {
	return time.UnixMicro(Epoch.UnixMicro() + int64(binary.BigEndian.Uint64(r.take(8))))
}
