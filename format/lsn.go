package format

import (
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
	lsn, rest, ok := cutLSN(text)
	if !ok || len(rest) > 0 {
		return fmt.Errorf("%.40q is not an LSN such as 0/16B3748", text)
	}
	*l = lsn
	return nil
}

func cutLSN(text []byte) (lsn LSN, rest []byte, ok bool) {
	high, rest, ok := cutHex32(text)
	if !ok || len(rest) == 0 || rest[0] != '/' {
		return 0, nil, false
	}
	low, rest, ok := cutHex32(rest[1:])
	return LSN(high)<<32 | LSN(low), rest, ok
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

// hexValues has each digit's value plus one. A small transaction has six LSNs, and strconv would be most of its cost.
var hexValues = [256]byte{
	'0': 1, '1': 2, '2': 3, '3': 4, '4': 5, '5': 6, '6': 7, '7': 8, '8': 9, '9': 10,
	'A': 11, 'B': 12, 'C': 13, 'D': 14, 'E': 15, 'F': 16, 'a': 11, 'b': 12, 'c': 13, 'd': 14, 'e': 15, 'f': 16,
}

func cutHex32(text []byte) (n uint32, rest []byte, ok bool) {
	i := 0
	for ; i < len(text) && hexValues[text[i]] != 0; i++ {
		n = n<<4 | uint32(hexValues[text[i]]-1)
	}
	return n, text[i:], i >= 1 && i <= 8
}
