package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
)

// commands is the part of the translator that reads main's inserts into walpipe.command.
type commands struct {
	// onMain says that the publication is a main's, whose commands no ordinary role can write.
	onMain      bool
	publication string
	// inStep is true while a migration's statement runs. Its rows fit no schema that a worker ever has.
	inStep bool

	body    string
	changes store.Changes
	table   *table
}

// command writes a command's lines: the changes that it carries, or else the row itself, for workers to obey.
func (t *translator) command(ctx context.Context, oid uint32, lsn format.LSN) error {
	const kindAt, bodyAt, dataAt = 1, 2, 3
	row := t.message.New
	if len(row) <= dataAt {
		return fmt.Errorf("%s has only %d columns", store.CommandTable, len(row))
	}
	kind := string(row[kindAt].Text)
	if kind != (store.Changes{}).Kind() {
		t.inStep = false
		defer func() { t.inStep = kind == store.Step{}.Kind() }()
		return t.change(oid, format.Insert, lsn)
	}
	if body := row[bodyAt].Text; string(body) != t.body {
		t.body, t.changes = "", store.Changes{}
		err := json.Unmarshal(body, &t.changes)
		if err == nil {
			t.table, err = t.catalog.compile(ctx, &t.changes.Relation, t.config)
		}
		if err != nil || len(t.changes.Action) != 1 {
			return fmt.Errorf("read a row of %s: %w", store.CommandTable, cmp.Or(err, errors.New("it has no action")))
		}
		t.body = string(body)
	}
	return t.writeRecords(format.Action(t.changes.Action[0]), row[dataAt].Text, lsn)
}

func (t *translator) writeRecords(action format.Action, records []byte, lsn format.LSN) (err error) {
	header, row := t.begin(lsn), make([]format.Datum, len(t.changes.Columns))
	for more := true; more && err == nil; more = len(records) > 0 {
		if action != format.Truncate {
			if records, err = postgres.CutRecord(records, row); err != nil {
				return fmt.Errorf("read a row of %s: %w", store.CommandTable, err)
			}
		}
		t.out.Buffer = t.table.encoder.Append(t.out.Buffer, action, header, row, row)
		t.out.CountRow()
		err = t.out.Spill()
	}
	return err
}

func (c *catalog) publishesMain(ctx context.Context, name string) (isMain bool, err error) {
	err = c.use(ctx, func(conn *pgx.Conn) error {
		managed, err := publication.Load(ctx, conn, name)
		if isMain = err == nil && managed.Choice.IsMain(); errors.Is(err, publication.ErrNotOurs) {
			return nil
		}
		return err
	})
	return isMain, err
}
