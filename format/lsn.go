package format

import (
	"bytes"
	"fmt"
	"math/bits"
)

// LSN is a place in an origin's history, spelled as PostgreSQL spells it: 0/16B3748.
type LSN uint64

// ParseLSN reads PostgreSQL's spelling and nothing else.
func ParseLSN(text string) (LSN, error) {
	var lsn LSN
	err := lsn.UnmarshalText([]byte(text))
	return lsn, err
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *LSN) UnmarshalText(text []byte) error {
	before, after, _ := bytes.Cut(text, []byte{'/'})
	high, highOK := parseHex32(before)
	low, lowOK := parseHex32(after)
	if !highOK || !lowOK {
		return fmt.Errorf("%.40q is not an LSN such as 0/16B3748", text)
	}
	*l = LSN(high)<<32 | LSN(low)
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (l LSN) MarshalText() ([]byte, error) { return l.append(nil), nil }

func (l LSN) String() string { return string(l.append(nil)) }

func (l LSN) append(dst []byte) []byte {
	return appendHex32(append(appendHex32(dst, uint32(l>>32)), '/'), uint32(l))
}

func appendHex32(dst []byte, n uint32) []byte {
	for shift := max(bits.Len32(n)-1, 0) &^ 3; shift >= 0; shift -= 4 {
		dst = append(dst, "0123456789ABCDEF"[n>>shift&15])
	}
	return dst
}

// parseHex32 is strconv.ParseUint at a third of the cost; a small transaction has six LSNs.
func parseHex32(text []byte) (n uint32, ok bool) {
	for _, c := range text {
		switch lower := c | 0x20; {
		case isDigit(c):
			n = n<<4 | uint32(c-'0')
		case 'a' <= lower && lower <= 'f':
			n = n<<4 | uint32(lower-'a'+10)
		default:
			return 0, false
		}
	}
	return n, len(text) >= 1 && len(text) <= 8
}
