package apply

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/store"
	"github.com/walpipe/walpipe/internal/verify"
)

// errNotAlone makes the batch split until a migration, or a transaction to be parked, has a target transaction of its own.
var errNotAlone = fault.Fix(errors.New("a transaction that needs a batch of its own shares one"), "")

// obeys reports whether the rows of walpipe's shared tables are main's word. Others pass over them.
func (a *applier) obeys() bool {
	return !a.config.NoPosition && (a.node.Role == store.Worker || a.node.Role == store.Plain && a.config.RunMigrations)
}

// takeAsides deals with the lines whose place in a batch does not matter, and returns the others: logical
// messages, which main passes on as events, and receipts, which must come before the rows that they answer.
func (w *writer) takeAsides(ctx context.Context, changes []change) ([]change, error) {
	isAside := func(c change) bool {
		return c.shape.action == format.Message || c.shape.control && w.batch.field(c, "kind") == store.Receipt{}.Kind()
	}
	if !slices.ContainsFunc(changes, isAside) {
		return changes, nil
	}
	var rest []change
	for _, c := range changes {
		var err error
		switch {
		case !isAside(c):
			rest = append(rest, c)
		case c.shape.action == format.Message && w.node.Role == store.Main && store.SaveReport(w.batch.field(c, "prefix")) == "":
			err = w.queue(ctx, expectation{change: c}, "SELECT pg_logical_emit_message(true, $1, $2::bytea)", w.batch.field(c, "prefix"), []byte(w.batch.field(c, "content")))
		case c.shape.control && w.node.Role == store.Worker && w.obeys():
			err = obey(ctx, []byte(w.batch.field(c, "body")), w.receipt)
		}
		if err != nil {
			return nil, err
		}
	}
	return rest, nil
}

func (w *writer) receipt(ctx context.Context, r store.Receipt) error {
	if r.Origin != w.node.Origin() {
		return nil
	}
	w.path = max(w.path, upsertPath) // the rows that follow are already here
	return r.Take(ctx, w.conn)
}

// alignOutbox follows a change of the topology or the schema.
func (w *writer) alignOutbox(ctx context.Context) error {
	if w.forgetTables(); w.node.Role != store.Worker {
		return nil
	}
	return outbox.Align(ctx, w.conn, w.node, false)
}

// control takes a run of changes to one of walpipe's shared tables.
func (w *writer) control(ctx context.Context, changes []change) error {
	name := changes[0].shape.name
	if !w.obeys() {
		if id := w.batch.field(changes[0], "id"); name == store.MigrationTable && id != w.warnedOf {
			w.warnedOf = id
			slog.Warn("the source has run a migration; a plain database runs no SQL from its input without --run-migrations",
				"version", w.batch.field(changes[0], "version"), "name", w.batch.field(changes[0], "name"))
		}
		return nil
	}
	if name == store.CommandTable {
		for _, c := range changes {
			if err := w.flush(ctx); err != nil {
				return err
			}
			if err := w.command(ctx, c); err != nil {
				return err
			}
		}
		return nil
	}
	if err := w.rows(ctx, changes); err != nil {
		return err
	}
	if err := w.finish(ctx); err != nil {
		return err
	}
	if name == store.TopologyTable {
		return w.alignOutbox(ctx)
	}
	for _, c := range changes {
		if id, _ := strconv.Atoi(w.batch.field(c, "id")); c.shape.action == format.Insert {
			if _, err := w.migration(ctx, id); err != nil {
				return err
			}
			if _, err := w.conn.Exec(ctx, "DISCARD TEMP"); err != nil { // the last one's temporary tables
				return err
			}
		}
	}
	return nil
}

// field returns the text of a change's column, or "".
func (b *batch) field(c change, name string) string {
	at := slices.Index(c.shape.columns, name)
	if at < 0 {
		return ""
	}
	v := b.valuesOf(&c)[at]
	return string(b.text[v.start:v.end])
}

func (w *writer) command(ctx context.Context, c change) error {
	body := []byte(w.batch.field(c, "body"))
	switch kind := w.batch.field(c, "kind"); kind {
	case store.Step{}.Kind():
		return obey(ctx, body, w.step)
	case store.StepEnd{}.Kind():
		return obey(ctx, body, w.fill)
	case verify.Checksum{}.Kind():
		return obey(ctx, body, w.checksum)
	case verify.Expect{}.Kind():
		return obey(ctx, body, func(ctx context.Context, e verify.Expect) error { return e.Obey(ctx, w.conn) })
	case verify.Conclude{}.Kind():
		return obey(ctx, body, w.conclude)
	case verify.Clear{}.Kind():
		return obey(ctx, body, func(ctx context.Context, command verify.Clear) error { return w.clear(ctx, c, command) })
	default:
		return fault.Fixf("upgrade walpipe on this node", "main sends the command %.40q, which this release does not know", kind)
	}
}

func obey[C store.Command](ctx context.Context, body []byte, action func(context.Context, C) error) error {
	var command C
	if err := json.Unmarshal(body, &command); err != nil {
		return fmt.Errorf("read main's command %s: %w", command.Kind(), err)
	}
	return action(ctx, command)
}
