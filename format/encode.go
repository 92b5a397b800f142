package format

import (
	"bytes"
	"encoding/hex"
	"strconv"
	"time"
	"unicode/utf8"
)

// Header holds the fields that follow a line's action. Zero fields are left out.
type Header struct {
	XID uint32
	// Timestamp is in the spelling of AppendTimestamp.
	Timestamp []byte
	LSN       LSN
	NextLSN   LSN
}

// Header returns the line's own header.
func (l *Line) Header() Header {
	return Header{XID: l.XID, Timestamp: l.Timestamp, LSN: l.LSN, NextLSN: l.NextLSN}
}

func (h *Header) append(dst []byte, action Action) []byte {
	dst = append(append(dst, `{"action":"`...), byte(action), '"')
	if h.XID != 0 {
		dst = strconv.AppendUint(append(dst, `,"xid":`...), uint64(h.XID), 10)
	}
	if len(h.Timestamp) > 0 {
		dst = appendString(append(dst, `,"timestamp":`...), h.Timestamp)
	}
	return appendLSN(appendLSN(dst, `,"lsn":`, h.LSN), `,"nextlsn":`, h.NextLSN)
}

// AppendTimestamp spells a time as PostgreSQL does in UTC.
func AppendTimestamp(dst []byte, t time.Time) []byte {
	return appendFraction(t.UTC().AppendFormat(dst, time.DateTime), t)
}

// ParseTimestamp reads a line's timestamp, and returns the zero Time if there is none.
func ParseTimestamp(text []byte) time.Time {
	t, _ := time.Parse(time.DateTime+"-07", string(text))
	return t
}

func appendFraction(dst []byte, t time.Time) []byte {
	if micros := t.Nanosecond() / 1000; micros > 0 {
		point := len(dst)
		dst = bytes.TrimRight(strconv.AppendInt(dst, int64(1e6+micros), 10), "0")
		dst[point] = '.'
	}
	return append(dst, "+00"...)
}

// Clock is AppendTimestamp for times that mostly share their second. The zero Clock is ready for use.
type Clock struct {
	second int64
	text   []byte
}

// Timestamp returns text that is valid until the next call.
func (c *Clock) Timestamp(t time.Time) []byte {
	if c.text == nil || t.Unix() != c.second {
		c.second, c.text = t.Unix(), AppendTimestamp(c.text[:0], t)
	}
	c.text = appendFraction(c.text[:len(time.DateTime)], t)
	return c.text
}

// AppendBegin writes the line that starts a transaction.
func AppendBegin(dst []byte, header *Header, stamp *Stamp) []byte {
	return append(stamp.append(header.append(dst, Begin)), '}', '\n')
}

// AppendCommit writes the line that ends the transaction at position.
func AppendCommit(dst []byte, header *Header, position LSN) []byte {
	return append(appendLSN(header.append(dst, Commit), `,"position":`, position), '}', '\n')
}

// AppendHeartbeat writes an empty transaction.
func AppendHeartbeat(dst []byte, stamp *Stamp, now time.Time) []byte {
	header := Header{Timestamp: AppendTimestamp(nil, now)}
	return AppendCommit(AppendBegin(dst, &header, stamp), &header, stamp.Position)
}

// AppendMessage writes a logical message. One that is not transactional stands
// outside any transaction, so it carries a stamp of its own.
func AppendMessage(dst []byte, header *Header, stamp *Stamp, transactional bool, prefix string, content []byte) []byte {
	dst = header.append(dst, Message)
	if !transactional {
		dst = stamp.append(dst)
	}
	dst = appendText(strconv.AppendBool(append(dst, `,"transactional":`...), transactional), `,"prefix":`, prefix)
	if utf8.Valid(content) {
		dst = appendString(append(dst, `,"content":`...), content)
	} else {
		dst = append(hex.AppendEncode(append(dst, `,"content":null,"content_hex":"`...), content), '"')
	}
	return append(dst, '}', '\n')
}

const controlStart = `{"action":"M","transactional":false,"prefix":"walpipe","content":"","walpipe":{"event":`

// AppendControl writes a line of the pipe protocol.
func AppendControl(dst []byte, control Control) []byte {
	dst = appendText(dst, controlStart, string(control.Event))
	if control.Event == Open {
		dst = strconv.AppendInt(append(dst, `,"version":`...), Version, 10)
	}
	if control.Origin != "" {
		dst = appendText(dst, `,"source":`, control.Origin)
	}
	if control.Socket != "" {
		dst = appendText(appendText(dst, `,"socket":`, control.Socket), `,"token":`, control.Token)
	}
	if control.Failed {
		dst = append(dst, `,"failed":true`...)
	}
	return append(dst, '}', '}', '\n')
}

func (s *Stamp) append(dst []byte) []byte {
	if s.Origin == "" {
		return dst
	}
	dst = appendLSN(appendLSN(appendText(dst, `,"source":`, s.Origin), `,"prev":`, s.Prev), `,"position":`, s.Position)
	dst = appendIfSet(appendIfSet(dst, `,"timeline":`, string(s.Timeline)), `,"filter":`, s.Filter)
	if s.Split {
		dst = append(dst, `,"split":true`...)
	}
	dst = appendIfSet(appendIfSet(appendIfSet(dst, `,"after":`, s.After), `,"carries":`, s.Carries), `,"in":`, s.In)
	dst = appendIfSet(appendIfSet(dst, `,"by":`, s.By), `,"layout":`, string(s.Layout))
	if s.Batch != "" {
		dst = appendLSN(appendText(appendText(dst, `,"batch":`, s.Batch), `,"prev_batch":`, s.PrevBatch), `,"seen":`, s.Seen)
	}
	if s.Migration != 0 {
		dst = strconv.AppendUint(append(dst, `,"migration":`...), uint64(s.Migration), 10)
	}
	if s.Snapshot {
		dst = append(dst, `,"snapshot":true`...)
	}
	return dst
}

func appendIfSet(dst []byte, key, text string) []byte {
	if text == "" {
		return dst
	}
	return appendText(dst, key, text)
}

func appendText(dst []byte, key, text string) []byte {
	return appendString(append(dst, key...), []byte(text))
}

func appendLSN(dst []byte, key string, lsn LSN) []byte {
	if lsn == 0 {
		return dst
	}
	return append(lsn.append(append(append(dst, key...), '"')), '"')
}
