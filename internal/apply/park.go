package apply

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
)

// doomedKey names a worker's transaction that has failed, and is parked when it is next judged.
type doomedKey struct {
	batchKey
	position format.LSN
}

// doom reports whether a failure is the fault of a worker's transaction, and not of main, and if so notes the cause.
func (a *applier) doom(t pipe.Transaction, err error) bool {
	key := doomedKey{batchKey{t.Stamp.Origin, t.Stamp.Batch}, t.Stamp.Position}
	if !a.fromWorkers() || t.Stamp.Batch == "" || a.open == nil || a.open.cause != "" || !isDataFault(err) {
		return false
	}
	a.doomed[key] = strings.ToValidUTF8(strings.ReplaceAll(a.describeFailure(err, ""), "\x00", ""), "?")
	return true
}

func isDataFault(err error) bool {
	_, isRow := errors.AsType[*rowError](err)
	_, isViolation := errors.AsType[violation](err)
	return isViolation || isRow && postgres.Code(err) == "" && !postgres.Transient(err) || postgres.IsDataError(err)
}

// park stores a transaction, or one more piece of it, and sends the workers main's version of the rows that it wrote.
func (a *applier) park(ctx context.Context, t pipe.Transaction) error {
	tx, changes := a.open, a.batch.changes[t.From:t.To]
	if !t.Continued {
		if err := a.conn.QueryRow(ctx, `INSERT INTO walpipe.parked (origin, position, cause, builds_on)
			VALUES ($1, $2, $3, array(SELECT position FROM walpipe.parked WHERE $4 AND origin = $1 AND position = $2::int8 - 1)) RETURNING id`,
			t.Stamp.Origin, int64(t.Stamp.Position), tx.cause, tx.workers.states[t.Stamp.Origin].fork != "").Scan(&tx.parked); err != nil {
			return err
		}
	}
	lines, byTable := []byte{}, map[pattern.Name][]change{}
	for _, c := range changes {
		if lines = a.batch.appendLine(lines, c); c.shape.action != format.Message {
			byTable[c.shape.name] = append(byTable[c.shape.name], c)
		}
	}
	if _, err := a.conn.Exec(ctx, "INSERT INTO walpipe.parked_lines (parked, lines) VALUES ($1, $2)", tx.parked, lines); err != nil {
		return err
	}
	if err := a.loadRouting(ctx); err != nil {
		return err
	}
	for name, changes := range byTable {
		if err := a.correctOrDefer(ctx, t.Stamp, name, changes); err != nil {
			return err
		}
	}
	return nil
}

// appendLine spells a change again.
func (b *batch) appendLine(dst []byte, c change) []byte {
	s, values := c.shape, b.valuesOf(&c)
	if s.action == format.Message {
		return format.AppendMessage(dst, &format.Header{}, nil, true, b.field(c, "prefix"), []byte(b.field(c, "content")))
	}
	columns := make([]format.Column, len(s.columns)+len(s.identity))
	for i, name := range slices.Concat(s.columns, s.identity) {
		columns[i] = format.Column{Name: name, Type: s.types[i], Kind: values[i].kind, Value: b.text[values[i].start:values[i].end]}
	}
	return format.AppendRow(dst, &format.Line{Action: s.action, Schema: s.name.Schema, Table: s.name.Table, Columns: columns[:len(s.columns)], Identity: columns[len(s.columns):]})
}
