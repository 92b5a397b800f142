package sdk_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/testserver"
	"github.com/walpipe/walpipe/sdk"
)

// The examples run on a throwaway database, with `outboxrelay | natspub --stream EVENTS` beside it.
var dsn, natsURL string

func TestMain(m *testing.M) {
	server, err := testserver.StartPostgres(testserver.PostgresOptions{})
	check(err)
	defer server.Close()
	broker, err := testserver.StartNATS(testserver.NATSOptions{})
	check(err)
	defer broker.Close()
	bin, err := os.MkdirTemp("", "walpipe-bin")
	check(err)
	defer os.RemoveAll(bin)
	check(testserver.BuildPrograms(bin))
	dsn, natsURL = server.DSN("postgres"), broker.URL
	relay = func() {
		script := `"$0"/outboxrelay --source "$1" --until now | "$0"/natspub --nats "$2" --stream EVENTS --hold 0s`
		check(exec.Command("bash", "-o", "pipefail", "-c", script, bin, dsn, natsURL).Run())
	}
	relay()
	m.Run()
}

// relay delivers the outbox once. In production, that pipeline runs all the time.
var relay func()

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func ExampleMigrate() {
	// In an application, this is fs.Sub of an embed.FS.
	migrations := fstest.MapFS{"001_sales.up.sql": {Data: []byte("CREATE TABLE sale (id bigserial PRIMARY KEY)")}}
	applied, err := sdk.Migrate(context.Background(), dsn, migrations)
	fmt.Println(applied, err)
	// Output: [001_sales (up)] <nil>
}

func Example() {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, dsn)
	check(err)
	defer conn.Close(ctx)

	// The event commits, or not, with the rest of the transaction.
	var ticket sdk.Ticket
	check(pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) (err error) {
		if err := sdk.Enqueue(ctx, sdk.Pgx(tx), "sale.made", `{"total": 12}`); err != nil {
			return err
		}
		ticket, err = sdk.TakeTicket(ctx, sdk.Pgx(tx))
		return err
	}))
	status, err := sdk.ReadStatus(ctx, sdk.Pgx(conn))
	fmt.Println("waiting:", status.Outbox, err)

	relay()
	fmt.Println("delivered:", sdk.WaitForMain(ctx, sdk.Pgx(conn), ticket))

	_ = sdk.Receive(ctx, sdk.Broker{NATS: natsURL}, "EVENTS", "", func(events []sdk.Event, _ sdk.Cursor) error {
		fmt.Println("received:", events)
		return io.EOF // any error ends Receive
	})
	// Output:
	// waiting: 1 <nil>
	// delivered: <nil>
	// received: [{sale.made {"total": 12}}]
}
