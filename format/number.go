package format

import (
	"bytes"
	"strconv"
)

// isFinite tells digits from NaN, Infinity and -Infinity.
func isFinite(number []byte) bool { return len(number) > 0 && isDigit(number[len(number)-1]) }

// survivesFloat64 reports whether a reader that keeps numbers as float64 would
// print the same value again. The number is in PostgreSQL's plain decimal spelling.
func survivesFloat64(number []byte) bool {
	const safeDigits = 15
	if len(number) <= safeDigits {
		return true
	}
	parsed, err := strconv.ParseFloat(string(number), 64)
	if err != nil {
		return false
	}
	var buffer [32]byte
	if bytes.IndexByte(number, '.') >= 0 {
		number = bytes.TrimSuffix(bytes.TrimRight(number, "0"), []byte{'.'})
	}
	if !bytes.Equal(strconv.AppendFloat(buffer[:0], parsed, 'f', -1, 64), number) {
		return false
	}
	// Some readers print a large integer's exact binary value, not its shortest spelling.
	return bytes.IndexByte(number, '.') >= 0 || bytes.Equal(strconv.AppendFloat(buffer[:0], parsed, 'f', 0, 64), number)
}

// numberLength returns the length of the JSON number that starts text, or 0.
func numberLength(text []byte) int {
	i := 0
	if len(text) > 0 && text[0] == '-' {
		i++
	}
	end := skipDigits(text, i)
	if end == i || text[i] == '0' && end > i+1 {
		return 0
	}
	if end < len(text) && text[end] == '.' {
		i = end + 1
		if end = skipDigits(text, i); end == i {
			return 0
		}
	}
	if end < len(text) && text[end]|0x20 == 'e' {
		i = end + 1
		if i < len(text) && (text[i] == '+' || text[i] == '-') {
			i++
		}
		if end = skipDigits(text, i); end == i {
			return 0
		}
	}
	return end
}

func skipDigits(text []byte, i int) int {
	for i < len(text) && isDigit(text[i]) {
		i++
	}
	return i
}
