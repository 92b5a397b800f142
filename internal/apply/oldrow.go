package apply

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// oldRow is the condition that picks the one row to change.
func (s *statement) oldRow(b *binding) string {
	if b.key != noKey {
		return join(b.match, " AND ", s.equal)
	}
	// Rows are compared as text: some types have no =, and some call different values equal.
	search := "(SELECT t.tableoid, t.ctid FROM " + s.table.only() + " t WHERE "
	found := search + s.sameRow(b.match, nil) + ")"
	// jq writes 1.50 as 1.5, so numerics that are merely equal come second.
	isNumeric := func(v slot) bool { return v.TypeOID == pgtype.NumericOID }
	if slices.ContainsFunc(b.match, isNumeric) {
		found += " UNION ALL " + search + s.sameRow(b.match, isNumeric) + ")"
	}
	s.with = append(s.with, "found AS MATERIALIZED ("+found+" LIMIT 1)")
	return "t.ctid = (SELECT ctid FROM found) AND t.tableoid = (SELECT tableoid FROM found)"
}

// quickTypes have an = that is far cheaper than their text.
var quickTypes = []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.UUIDOID, pgtype.TextOID, pgtype.DateOID,
	pgtype.TimestampOID, pgtype.TimestamptzOID}

func (s *statement) sameRow(match []slot, byValue func(slot) bool) string {
	var conditions []string
	var byText []slot
	for _, v := range match {
		valueOnly := byValue != nil && byValue(v)
		if valueOnly || v.equal != "" || len(conditions) < 8 && slices.Contains(quickTypes, v.TypeOID) {
			conditions = append(conditions, fmt.Sprintf("(%s OR t.%s IS NULL AND %s IS NULL)", s.equal(v), v.quoted, s.value(v)))
		}
		if !valueOnly {
			byText = append(byText, v)
		}
	}
	return strings.Join(append(conditions, fmt.Sprintf(`ROW(%s)::text COLLATE "C" = (SELECT ROW(%s)::text)`,
		join(byText, ", ", storedValue), join(byText, ", ", s.value))), " AND ")
}
