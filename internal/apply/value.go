package apply

import (
	"bytes"
	"math/big"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpipe/walpipe/format"
)

// input returns a value as the column's type reads it, or nil for NULL.
func (b *batch) input(c *column, v value) []byte {
	if v.kind == format.Null {
		return nil
	}
	text := b.text[v.start:v.end]
	switch c.TypeOID {
	case pgtype.ByteaOID:
		if !bytes.HasPrefix(text, []byte(`\x`)) { // only a domain's value has kept it
			return append([]byte(`\x`), text...)
		}
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID:
		if v.kind == format.Number {
			return plainInteger(text)
		}
	}
	if text == nil {
		return []byte{}
	}
	return text
}

// plainInteger respells 1e3 and 1000.0, which JSON allows and PostgreSQL's integers do not.
func plainInteger(number []byte) []byte {
	plain := true
	for _, c := range number {
		plain = plain && c != '.' && c <= '9'
	}
	if plain {
		return number
	}
	const longest, longestExponent = 100, len("e+100")
	if exponent := bytes.IndexAny(number, "eE"); len(number) > longest || exponent >= 0 && len(number)-exponent > longestExponent {
		return number
	}
	if exact, ok := new(big.Rat).SetString(string(number)); ok && exact.IsInt() {
		return exact.Num().Append(nil, 10)
	}
	return number
}
