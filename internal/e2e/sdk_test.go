package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/walpipe/walpipe/sdk"
)

func TestSDK(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	f := newWritableFleet(t, comments)
	w := f.addWorker("shop")
	f.connect(w)
	applied, err := sdk.Migrate(ctx, f.main.dsn, fstest.MapFS{"001_sale.up.sql": {Data: []byte(sales + "; ALTER TABLE sale ADD CHECK (amount > 0)")}})
	if must(t, err); fmt.Sprint(applied) != "[001_sale (up)]" {
		t.Fatal(applied)
	}
	if _, err := sdk.Migrate(ctx, f.main.dsn, fstest.MapFS{"migrations/001_sale.up.sql": {}}); err == nil || !strings.Contains(err.Error(), "fs.Sub") {
		t.Fatalf("migrations in a subdirectory give %v", err)
	}
	w.db.await("SELECT to_regclass('sale')", "sale")
	f.main.exec("ALTER TABLE sale ADD CHECK (amount < 100)")

	pool, err := sql.Open("pgx", w.db.dsn)
	must(t, err)
	defer pool.Close()
	sell := func(id, amount int) error {
		tx, err := pool.BeginTx(ctx, nil)
		must(t, err)
		_, err = tx.ExecContext(ctx, "INSERT INTO sale VALUES ($1, $2)", id, amount)
		must(t, errors.Join(err, sdk.Enqueue(ctx, sdk.SQL(tx), "sold", fmt.Sprint(id))))
		ticket, err := sdk.TakeTicket(ctx, sdk.SQL(tx))
		must(t, errors.Join(err, tx.Commit()))
		return sdk.WaitForMain(ctx, sdk.SQL(pool), ticket)
	}
	must(t, sell(1, 5))
	if _, err := sdk.TakeTicket(ctx, sdk.SQL(pool)); err == nil {
		t.Fatal("a ticket was given outside a transaction")
	}
	must(t, pgx.BeginFunc(ctx, f.main.connect(), func(tx pgx.Tx) error { _, err := sdk.TakeTicket(ctx, sdk.Pgx(tx)); return err }))
	f.main.expect(saleIDs, "1")
	if parked, ok := errors.AsType[*sdk.ParkedError](sell(2, 500)); !ok || !strings.Contains(parked.Cause, "check constraint") {
		t.Fatalf("a sale that main cannot take gives %v", parked)
	}
	must(t, sdk.Enqueue(ctx, sdk.Pgx(f.main.connect()), "close", "now"))

	var cursor sdk.Cursor
	enough := errors.New("enough")
	for _, want := range []sdk.Event{{Topic: "sold", Payload: "1"}, {Topic: "close", Payload: "now"}} {
		if err := sdk.Receive(ctx, sdk.Broker{NATS: sharedBroker.URL}, f.stream, cursor, func(events []sdk.Event, next sdk.Cursor) error {
			if cursor = next; len(events) != 1 || events[0] != want {
				t.Errorf("got %v, want %v", events, want)
			}
			return enough
		}); !errors.Is(err, enough) {
			t.Fatal(err)
		}
	}
	status, err := sdk.ReadStatus(ctx, sdk.SQL(pool))
	if must(t, err); status.Role != "worker" || status.Name != "shop" || status.SchemaVersion != 1 || status.Outbox != 0 || len(status.Origins) != 1 {
		t.Fatalf("%+v", status)
	}
}
