package postgres

import (
	"bytes"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pattern"
)

// Ident quotes a name for SQL.
func Ident(name string) string { return pgx.Identifier{name}.Sanitize() }

// Table quotes a table's name for SQL.
func Table(name pattern.Name) string { return pgx.Identifier{name.Schema, name.Table}.Sanitize() }

// Literal quotes text for the commands that take no parameters. It relies on standard_conforming_strings, which is pinned.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

var (
	copyEscapes   = [256]byte{'\\': '\\', '\n': 'n', '\r': 'r', '\t': 't'}
	copyUnescapes = [256]byte{'\\': '\\', 'n': '\n', 'r': '\r', 't': '\t', 'b': '\b', 'f': '\f', 'v': '\v'}
)

// BinaryCopyHeader starts COPY's binary format. The server sends it in one message with the first row.
const BinaryCopyHeader = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"

// CopyNull is NULL in COPY's text format.
const CopyNull = `\N`

// AppendCopyText escapes one value for COPY's text format.
func AppendCopyText(dst, value []byte) []byte {
	start := 0
	for i, c := range value {
		if escape := copyEscapes[c]; escape != 0 {
			dst, start = append(append(dst, value[start:i]...), '\\', escape), i+1
		}
	}
	return append(dst, value[start:]...)
}

// UnescapeCopyText decodes, in place, one value as COPY TO writes it.
func UnescapeCopyText(field []byte) []byte {
	end := bytes.IndexByte(field, '\\')
	if end < 0 {
		return field
	}
	for i := end; i < len(field); i, end = i+1, end+1 {
		if field[end] = field[i]; field[i] == '\\' && i+1 < len(field) {
			i++
			field[end] = copyUnescapes[field[i]]
		}
	}
	return field[:end]
}

// StyleOf goes by the column's own type, as wal2json does, so a domain is always a string.
func StyleOf(typeOID uint32, bareNumbers bool) format.Style {
	switch typeOID {
	case pgtype.Int8OID, pgtype.NumericOID:
		if !bareNumbers {
			return format.AsSafeNumber
		}
		return format.AsNumber
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.OIDOID, pgtype.Float4OID, pgtype.Float8OID:
		return format.AsNumber
	case pgtype.BoolOID:
		return format.AsBool
	case pgtype.ByteaOID:
		return format.AsHex
	}
	return format.AsString
}
