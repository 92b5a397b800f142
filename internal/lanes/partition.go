package lanes

import (
	"bytes"
	"hash/crc32"
	"slices"

	"github.com/walpipe/walpipe/format"
)

// The hash decides which subject has a key's earlier changes, so it is part of the stored format.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// partition takes from unchanged the columns that row leaves out.
func (r *Rule) partition(row, unchanged []format.Column) (partition int, found bool) {
	var sum uint32
	for _, name := range r.Key {
		column := find(row, name)
		if column == nil {
			column = find(unchanged, name)
		}
		if column == nil {
			return 0, false
		}
		sum = crc32.Update(sum, castagnoli, plainSpelling(column.Value))
	}
	// A CRC is linear, which would give regular keys regular partitions.
	return int(uint64(sum*0x9E3779B1) * uint64(r.Partitions) >> 32), true
}

// plainSpelling keeps together the values that a key takes for equal: 1.50 and 1.5, padded text, and citext in either case.
func plainSpelling(value []byte) []byte {
	if value = bytes.TrimRight(value, " "); bytes.IndexByte(value, '.') >= 0 {
		value = bytes.TrimSuffix(bytes.TrimRight(value, "0"), []byte{'.'})
	}
	if slices.ContainsFunc(value, func(c byte) bool { return 'A' <= c && c <= 'Z' || c >= 0x80 }) {
		return bytes.ToLower(value)
	}
	return value
}

func find(row []format.Column, name string) *format.Column {
	for i := range row {
		if row[i].Name == name {
			return &row[i]
		}
	}
	return nil
}
