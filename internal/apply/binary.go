package apply

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"
)

// A binaryEncoder appends a value in the form that COPY BINARY takes, which spares the server its
// parsing. It knows only PostgreSQL's own usual spelling, and returns false for any other.
type binaryEncoder func(dst, text []byte) ([]byte, bool)

var binaryEncoders = map[uint32]binaryEncoder{
	pgtype.TextOID: encodeText, pgtype.VarcharOID: encodeText, pgtype.BPCharOID: encodeText, pgtype.JSONOID: encodeText,
	pgtype.JSONBOID: func(dst, text []byte) ([]byte, bool) { return append(append(dst, 1), text...), true },
	pgtype.Int2OID:  encodeInteger(2), pgtype.Int4OID: encodeInteger(4), pgtype.Int8OID: encodeInteger(8),
	pgtype.Float8OID: encodeFloat8, pgtype.NumericOID: encodeNumeric, pgtype.BoolOID: encodeBool,
	pgtype.ByteaOID: encodeBytea, pgtype.UUIDOID: encodeUUID,
	pgtype.DateOID: encodeDate, pgtype.TimestampOID: encodeTimestamp(""), pgtype.TimestamptzOID: encodeTimestamp("+00"),
	pgtype.TextArrayOID: encodeArray(pgtype.TextOID, encodeText), pgtype.VarcharArrayOID: encodeArray(pgtype.VarcharOID, encodeText),
	pgtype.Int4ArrayOID: encodeArray(pgtype.Int4OID, encodeInteger(4)), pgtype.Int8ArrayOID: encodeArray(pgtype.Int8OID, encodeInteger(8)),
}

const binaryNull = "\xff\xff\xff\xff"

// appendField writes a value after its length.
func (encode binaryEncoder) appendField(dst, text []byte) ([]byte, bool) {
	start := len(dst) + 4
	dst, ok := encode(append(dst, 0, 0, 0, 0), text)
	binary.BigEndian.PutUint32(dst[start-4:], uint32(len(dst)-start))
	return dst, ok
}

func encodeText(dst, text []byte) ([]byte, bool) { return append(dst, text...), true }

func encodeBool(dst, text []byte) ([]byte, bool) {
	if string(text) == "true" || string(text) == "t" {
		return append(dst, 1), true
	}
	return append(dst, 0), string(text) == "false" || string(text) == "f"
}

func encodeInteger(size int) binaryEncoder {
	return func(dst, text []byte) ([]byte, bool) {
		n, err := strconv.ParseInt(string(text), 10, 8*size)
		return binary.BigEndian.AppendUint64(dst, uint64(n)<<(64-8*size))[:len(dst)+size], err == nil
	}
}

func encodeFloat8(dst, text []byte) ([]byte, bool) {
	f, err := strconv.ParseFloat(string(text), 64)
	// The server has the last word on NaN, on other bases, and on what underflows to zero.
	usual := !bytes.ContainsAny(text, "nNxX_") && (f != 0 || len(text) <= len("-0"))
	return binary.BigEndian.AppendUint64(dst, math.Float64bits(f)), err == nil && usual
}

func encodeBytea(dst, text []byte) ([]byte, bool) {
	dst, err := hex.AppendDecode(dst, bytes.TrimPrefix(text, []byte(`\x`)))
	return dst, err == nil
}

func encodeUUID(dst, text []byte) ([]byte, bool) {
	if len(text) != 36 || text[8] != '-' || text[13] != '-' || text[18] != '-' || text[23] != '-' {
		return dst, false
	}
	for _, group := range [][]byte{text[:8], text[9:13], text[14:18], text[19:23], text[24:]} {
		var err error
		if dst, err = hex.AppendDecode(dst, group); err != nil {
			return dst, false
		}
	}
	return dst, true
}

// decimal returns the value of a few digits, or -1.
func decimal(digits []byte) int {
	n := 0
	for _, digit := range digits {
		if digit-'0' > 9 {
			return -1
		}
		n = n*10 + int(digit-'0')
	}
	return n
}

// encodeNumeric writes groups of four digits, counted from the decimal point.
func encodeNumeric(dst, text []byte) ([]byte, bool) {
	const negative, mostDigits = 0x4000, 1000
	unsigned, isNegative := bytes.CutPrefix(text, []byte{'-'})
	whole, fraction, _ := bytes.Cut(unsigned, []byte{'.'})
	wholeGroups, sign := (len(whole)+3)/4, 0
	if isNegative {
		sign = negative
	}
	for _, field := range [...]int{wholeGroups + (len(fraction)+3)/4, wholeGroups - 1, sign, len(fraction)} {
		dst = binary.BigEndian.AppendUint16(dst, uint16(field))
	}
	ok := len(whole) > 0 && len(text) <= mostDigits
	for len(whole)+len(fraction) > 0 && ok {
		group := [4]byte{'0', '0', '0', '0'}
		if n := (len(whole)+3)%4 + 1; len(whole) > 0 {
			whole = whole[copy(group[4-n:], whole):]
		} else {
			fraction = fraction[copy(group[:], fraction):]
		}
		n := decimal(group[:])
		dst, ok = binary.BigEndian.AppendUint16(dst, uint16(n)), n >= 0
	}
	return dst, ok
}

// encodeArray takes arrays of one dimension with the usual bounds.
func encodeArray(elementType uint32, element binaryEncoder) binaryEncoder {
	return func(dst, text []byte) ([]byte, bool) {
		if len(text) < 2 || text[0] != '{' || text[len(text)-1] != '}' {
			return dst, false
		}
		const dimensions, flags, lowerBound = 1, 0, 1
		for _, field := range [...]uint32{dimensions, flags, elementType, 0, lowerBound} {
			dst = binary.BigEndian.AppendUint32(dst, field)
		}
		countAt, count, ok := len(dst)-8, uint32(0), true
		var scratch []byte
		for rest := text[1:]; ok && len(rest) > 0 && string(text) != "{}"; count++ {
			var item []byte
			var quoted bool
			if item, rest, quoted, ok = cutElement(rest, &scratch); !quoted && bytes.EqualFold(item, []byte("NULL")) {
				dst = append(dst, binaryNull...)
			} else if ok {
				dst, ok = element.appendField(dst, item)
			}
		}
		binary.BigEndian.PutUint32(dst[countAt:], count)
		return dst, ok
	}
}

// arraySpecials are the bytes that make PostgreSQL quote an element.
var arraySpecials = [256]bool{'{': true, '}': true, ',': true, '"': true, '\\': true, ' ': true, '\t': true, '\n': true, '\r': true, '\v': true, '\f': true}

// cutElement takes an element, and the comma or closing brace after it, off text that ends in a brace.
func cutElement(text []byte, scratch *[]byte) (item, rest []byte, quoted, ok bool) {
	end := 0
	if quoted = text[0] == '"'; quoted {
		item = (*scratch)[:0]
		for end = 1; end < len(text)-1 && text[end] != '"'; end++ {
			if text[end] == '\\' {
				end++
			}
			item = append(item, text[end])
		}
		*scratch, end = item, end+1
	} else {
		for !arraySpecials[text[end]] {
			end++
		}
		item = text[:end]
	}
	if end == 0 || end >= len(text) || end < len(text)-1 && text[end] != ',' {
		return nil, nil, false, false
	}
	return item, text[end+1:], quoted, true
}
