package relay

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
)

var errUnknownLayout = errors.New("the outbox has a record whose layout is unknown")

// layout turns a table's records into lines.
type layout struct {
	encoder   *format.TableEncoder
	generated []int
	old, new  []format.Datum
	scratch   []byte
	// otherwise takes records that do not fit, after an ALTER TABLE by hand: first the table as it is
	// now, and then a single column "record", which main parks with all of its text.
	otherwise *layout
}

func compile(l outbox.Layout, otherwise *layout) *layout {
	compiled := &layout{old: make([]format.Datum, len(l.Columns)), new: make([]format.Datum, len(l.Columns)), otherwise: otherwise}
	fields := make([]format.Field, len(l.Columns))
	for i, c := range l.Columns {
		if fields[i] = (format.Field{Name: c.Name, Type: c.Type, Style: postgres.StyleOf(c.OID, false)}); c.Generated && !slices.Contains(l.Key, c.Name) {
			compiled.generated = append(compiled.generated, i)
		}
	}
	compiled.encoder = format.NewTableEncoder(l.Schema, l.Table, fields, nil)
	return compiled
}

func (r *relay) loadLayouts(ctx context.Context) error {
	tables, err := outbox.Tables(ctx, r.conn)
	if err != nil {
		return err
	}
	known := r.layouts
	r.layouts = map[int32]*layout{}
	var id int32
	var oid uint32
	var stored outbox.Layout
	rows, _ := r.conn.Query(ctx, "SELECT id, relation::oid, description FROM walpipe.layout")
	_, err = pgx.ForEachRow(rows, []any{&id, &oid, &stored}, func() error {
		otherwise := compile(outbox.Layout{Name: stored.Name, Columns: []outbox.Column{{Name: "record", Type: "text"}}}, nil)
		if at := slices.IndexFunc(tables, func(t outbox.Table) bool { return t.OID == oid }); at >= 0 {
			otherwise = compile(tables[at].Layout, otherwise)
		}
		r.layouts[id] = compile(stored, otherwise)
		return nil
	})
	if err == nil && known != nil && maps.EqualFunc(known, r.layouts, func(*layout, *layout) bool { return true }) {
		return fault.Fix(errUnknownLayout, "walpipe.layout has lost a row; restore it from a backup")
	}
	return err
}

func (l *layout) append(dst []byte, action format.Action, old, updated []byte) []byte {
	// Records are decoded in place, and the next layout may need them as they were.
	l.scratch = append(append(pipe.Shorten(l.scratch, 0), old...), updated...)
	if !l.split(l.scratch[:len(old)], l.old) || !l.split(l.scratch[len(old):], l.new) {
		return l.otherwise.append(dst, action, old, updated)
	}
	return l.encoder.Append(dst, action, &format.Header{}, l.new, l.old)
}

func (l *layout) split(record []byte, row []format.Datum) bool {
	if l.otherwise == nil || len(record) == 0 {
		row[0] = format.Datum{Present: true, Text: record}
		return true
	}
	rest, err := postgres.CutRecord(record, row)
	for _, i := range l.generated {
		row[i] = format.Datum{}
	}
	return err == nil && len(rest) == 0
}
