package apply

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
)

// rowError is the failure of one change.
type rowError struct {
	change change
	err    error
}

func (e *rowError) Error() string { return e.err.Error() }
func (e *rowError) Unwrap() error { return e.err }

var errNoRow = errors.New("the target has no such row")

var verbs = map[format.Action]string{format.Insert: "insert into", format.Update: "update", format.Delete: "delete from", format.Truncate: "truncate"}

// explain names the table, key, position and cause of a transaction's failure, and the way out.
func (a *applier) explain(err error, t pipe.Transaction) error {
	failed, isRow := errors.AsType[*rowError](err)
	_, isViolation := errors.AsType[violation](err)
	if !isRow && !isViolation && postgres.Code(err) == "" || fault.IsClassified(err) {
		return err
	}
	at, position, hint := t.At, "", "mend the target, or the line, and go on from its transaction; those before it are applied"
	if isRow {
		at.Line = failed.change.line
	}
	if t.Stamp.Origin != "" {
		position, hint = fmt.Sprintf(" at position %s of %s", t.Stamp.Position, t.Stamp.Origin), "mend the target and start again"
		if !a.fromWorkers() {
			hint += fmt.Sprintf("; or, to lose this whole transaction on purpose, add --skip %s", skipName(t.Stamp))
		}
	}
	return fault.Fixf(hint, "%s: %s", at, a.describeFailure(err, position))
}

func (a *applier) describeFailure(err error, position string) string {
	what := "commit"
	if failed, isRow := errors.AsType[*rowError](err); isRow && failed.change.shape.action == format.Message {
		what = "pass on an event"
	} else if isRow {
		what = verbs[failed.change.shape.action] + " " + failed.change.shape.name.String() + a.batch.describeKey(failed.change)
	}
	return fmt.Sprintf("cannot %s%s: %v%.1000s", what, position, err, postgres.Detail(err))
}

// describeKey spells the key that finds a change's row, or failing that its first columns.
func (b *batch) describeKey(c change) string {
	const mostColumns, longestValue = 8, 60
	names, places := slices.Concat(c.shape.columns, c.shape.identity), []int{}
	if bound := c.shape.binding; bound != nil {
		for _, v := range bound.match {
			places = append(places, v.value)
		}
	}
	if len(places) == 0 {
		for i := range names {
			if i >= len(c.shape.columns) || len(c.shape.identity) == 0 {
				places = append(places, i)
			}
		}
	}
	var parts []string
	for _, place := range places[:min(len(places), mostColumns)] {
		v := b.valuesOf(&c)[place]
		text := fmt.Sprintf("%.*s", longestValue, b.text[v.start:v.end])
		switch v.kind {
		case format.Null:
			text = "NULL"
		case format.String:
			text = strconv.Quote(text)
		}
		parts = append(parts, names[place]+"="+text)
	}
	if len(parts) == 0 {
		return ""
	}
	return " (" + strings.Join(parts, ", ") + ")"
}

func skipName(stamp format.Stamp) string { return stamp.Origin + ":" + stamp.Position.String() }
