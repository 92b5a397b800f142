package apply

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/walpipe/walpipe/format"
)

// statement is SQL for one change, or for a set of changes of one shape. It calls
// the table t. ON CONFLICT is avoided: it is refused on a table that has rules.
type statement struct {
	sql string
	// parameters says what each of $1, $2… is.
	parameters []slot

	table   *table
	set     bool // each parameter is an array of text, and the rows are called s
	numbers map[int]int
	with    []string
}

// value is the SQL for a slot's value.
func (s *statement) value(v slot) string {
	if s.numbers[v.value] == 0 {
		s.parameters = append(s.parameters, v)
		s.numbers[v.value] = len(s.parameters)
	}
	if s.set {
		return fmt.Sprintf("s.c%d::%s", s.numbers[v.value], v.Type)
	}
	return fmt.Sprintf("$%d::%s", s.numbers[v.value], v.Type)
}

func join(slots []slot, separator string, spell func(slot) string) string {
	parts := make([]string, len(slots))
	for i, v := range slots {
		parts[i] = spell(v)
	}
	return strings.Join(parts, separator)
}

func columnName(v slot) string { return v.quoted }

func storedValue(v slot) string { return "t." + v.quoted + "::" + v.Type }

func (s *statement) equal(v slot) string {
	return storedValue(v) + " " + cmp.Or(v.equal, "=") + " " + s.value(v)
}

// probe is equal, spelled so that an index serves only to look the value up. Given a plain =, the planner
// compares every row of the set with the whole index if the table's statistics show it as empty.
func (s *statement) probe(v slot) string {
	if v.IsArray {
		return s.equal(v)
	}
	return storedValue(v) + " " + cmp.Or(v.equal, "=") + " ANY (ARRAY[" + s.value(v) + "])"
}

func (s *statement) assign(v slot) string { return v.quoted + " = " + s.value(v) }

// newStatement writes the plain path's SQL, which defines what a change means.
func newStatement(b *binding) *statement {
	s := &statement{table: b.table, numbers: map[int]int{}}
	switch {
	case b.action == format.Delete:
		s.sql = "DELETE FROM " + s.table.only() + " t WHERE " + s.oldRow(b)
	case b.upserts():
		s.with = append(s.with, "changed AS ("+s.update(b, " RETURNING 1")+")")
		s.sql = s.insert(b.row, s.value) + " WHERE NOT EXISTS (SELECT FROM changed)"
	case b.action == format.Update:
		s.sql = s.update(b, "")
	default:
		s.sql = s.insert(b.row, s.value)
	}
	if len(s.with) > 0 {
		s.sql = "WITH " + strings.Join(s.with, ", ") + " " + s.sql
	}
	return s
}

func (s *statement) insert(row []slot, value func(slot) string) string {
	return "INSERT INTO " + s.table.quoted + columnList(row) + " OVERRIDING SYSTEM VALUE SELECT " + join(row, ", ", value)
}

func columnList(row []slot) string {
	if len(row) == 0 {
		return ""
	}
	return " (" + join(row, ", ", columnName) + ")"
}

// splitSettable sets apart the columns GENERATED ALWAYS AS IDENTITY, which UPDATE cannot set.
func splitSettable(row []slot) (settable, fixed []slot) {
	for _, v := range row {
		if v.AlwaysIdentity {
			fixed = append(fixed, v)
		} else {
			settable = append(settable, v)
		}
	}
	return settable, fixed
}

// update returns SQL whose row count is that of the rows found.
func (s *statement) update(b *binding, returning string) string {
	settable, fixed := splitSettable(b.row)
	oldRow := s.oldRow(b)
	inPlace := func(where, returning string) string {
		if len(settable) == 0 {
			return "SELECT 1 FROM " + s.table.only() + " t WHERE " + where
		}
		return "UPDATE " + s.table.only() + " t SET " + join(settable, ", ", s.assign) + " WHERE " + where + returning
	}
	if len(fixed) == 0 {
		return inPlace(oldRow, returning)
	}
	// If an identity column changes, the row is taken out and put back.
	var whole []slot
	for _, c := range s.table.Columns {
		if !c.Generated {
			whole = append(whole, slot{column: c, value: b.valueOf(c)})
		}
	}
	same := join(fixed, " AND ", s.equal)
	s.with = append(s.with,
		"kept AS ("+inPlace(oldRow+" AND "+same, " RETURNING 1")+")",
		"taken AS (DELETE FROM "+s.table.only()+" t WHERE "+oldRow+" AND ("+same+") IS NOT TRUE RETURNING t.*)",
		"moved AS ("+s.insert(whole, func(v slot) string {
			if v.value < 0 {
				return "taken." + v.quoted
			}
			return s.value(v)
		})+" FROM taken RETURNING 1)")
	return "SELECT 1 FROM kept UNION ALL SELECT 1 FROM moved"
}

// newSetStatement updates row in, or if it is nil deletes, each of a set of rows found by key; and gives
// the columns of insert to a row that is not found. A row whose identity column would change is not
// found, and so fails, by the row count or on its key.
func newSetStatement(t *table, key, row, insert []slot) *statement {
	s := &statement{table: t, set: true, numbers: map[int]int{}}
	settable, fixed := splitSettable(row)
	s.sql = "DELETE FROM " + t.only() + " t USING s"
	if row != nil {
		s.sql = "UPDATE " + t.only() + " t SET " + join(settable, ", ", s.assign) + " FROM s"
	}
	if s.sql += " WHERE " + join(slices.Concat(key, fixed), " AND ", s.probe); insert != nil {
		s.sql = ", updated AS (" + s.sql + " RETURNING 1), inserted AS (" + s.insert(insert, s.value) + " FROM s WHERE NOT EXISTS (SELECT FROM " +
			t.only() + " t WHERE " + join(key, " AND ", s.probe) + ") RETURNING 1) SELECT FROM updated UNION ALL SELECT FROM inserted"
	}
	// In key order, neighbouring rows find their pages in cache.
	s.sql = "WITH s AS (SELECT * FROM " + s.rows() + " ORDER BY " + join(key, ", ", s.value) + ") " + s.sql
	return s
}

// rows is the FROM item that gives a set's values, and each row's number n. It must be written after all of them.
func (s *statement) rows() string {
	var arrays, names []string
	for i := range s.parameters {
		arrays, names = append(arrays, fmt.Sprintf("$%d::text[]", i+1)), append(names, fmt.Sprintf("c%d", i+1))
	}
	return fmt.Sprintf("unnest(%s) WITH ORDINALITY s (%s, n)", strings.Join(arrays, ", "), strings.Join(names, ", "))
}
