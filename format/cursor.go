package format

import (
	"bytes"
	"math"
)

// cursor reads JSON tokens off the front of a line. After a failure its results mean nothing.
type cursor struct {
	rest      []byte
	unescaped []byte
	failed    bool
}

func (c *cursor) reset(text []byte) {
	if cap(c.unescaped) > bufferSize {
		c.unescaped = nil
	}
	c.rest, c.unescaped, c.failed = text, c.unescaped[:0], false
}

func (c *cursor) require(ok bool) { c.failed = c.failed || !ok }

func (c *cursor) since(start []byte) []byte { return start[:len(start)-len(c.rest)] }

func (c *cursor) skip(literal string) bool {
	if len(c.rest) < len(literal) || string(c.rest[:len(literal)]) != literal {
		return false
	}
	c.rest = c.rest[len(literal):]
	return true
}

func (c *cursor) skipBytes(literal []byte) (found bool) {
	c.rest, found = bytes.CutPrefix(c.rest, literal)
	return found
}

func (c *cursor) string() (text []byte, escaped bool) {
	c.require(c.skip(`"`))
	n := plainPrefix(c.rest)
	if n < len(c.rest) && c.rest[n] == '"' {
		text, c.rest = c.rest[:n], c.rest[n+1:]
		return text, false
	}
	return c.unescape(n), true
}

// unescape reads the rest of a string whose first n bytes are plain.
func (c *cursor) unescape(n int) []byte {
	out, rest := c.unescaped, c.rest
	for {
		out, rest = append(out, rest[:n]...), rest[n:]
		switch {
		case len(rest) > 0 && rest[0] == '"':
			text := out[len(c.unescaped):]
			c.unescaped, c.rest = out, rest[1:]
			return text
		case len(rest) > 1 && rest[0] == '\\' && shortUnescapes[rest[1]] != 0:
			out, rest = append(out, shortUnescapes[rest[1]]), rest[2:]
		case len(rest) > 5 && string(rest[:4]) == `\u00` && (rest[4] == '0' || rest[4] == '1'):
			control, beyond, _ := cutHex32(rest[4:6])
			c.require(len(beyond) == 0)
			out, rest = append(out, byte(control)), rest[6:]
		default:
			c.failed = true
			return nil
		}
		n = plainPrefix(rest)
	}
}

// repeated reads a string, allocating only if it differs from the previous one.
func (c *cursor) repeated(previous *string) string {
	if text, _ := c.string(); string(text) != *previous {
		*previous = string(text)
	}
	return *previous
}

func (c *cursor) lsn() LSN {
	c.require(c.skip(`"`))
	lsn, rest, ok := cutLSN(c.rest)
	c.rest = rest
	c.require(ok && c.skip(`"`))
	return lsn
}

func (c *cursor) uint32() uint32 {
	end := skipDigits(c.rest, 0)
	var n uint64
	for _, digit := range c.rest[:end] {
		n = n*10 + uint64(digit-'0')
	}
	c.require(end > 0 && end <= 10 && c.rest[0] != '0' && n <= math.MaxUint32)
	c.rest = c.rest[end:]
	return uint32(n)
}

func (c *cursor) value(column *Column) {
	start := c.rest
	if len(start) > 0 && start[0] == '"' {
		column.Kind = String
		column.Value, column.Escaped = c.string()
	} else if n := numberLength(start); n > 0 {
		column.Kind, column.Value, c.rest = Number, start[:n], start[n:]
	} else if c.skip("true") || c.skip("false") {
		column.Kind, column.Value = Bool, c.since(start)
	} else {
		c.require(c.skip("null"))
	}
}
