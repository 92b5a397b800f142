// Command schemactl looks after what walpipe keeps in a database.
package main

import (
	"context"
	"os"

	"github.com/walpipe/walpipe/internal/cli"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

const description = `Look after what walpipe keeps in a database.

Examples:

	schemactl --db postgres:///shop cleanup --slot down`

type command struct {
	DB      string  `placeholder:"DSN" help:"Database, as a URL or keyword string. libpq's variables and password file fill in the rest."`
	Cleanup cleanup `cmd:"" help:"Drop a slot and the publications that walpipe made for it."`
}

type cleanup struct {
	Slot string `placeholder:"NAME" help:"Slot to drop, with its unread changes. Default: walpipe's only slot, if it has none."`
}

func (c *cleanup) Run(ctx context.Context, root *command) error {
	conn, err := postgres.Open(ctx, root.DB)
	if err != nil {
		return err
	}
	defer postgres.Close(conn.PgConn())
	return publication.Cleanup(ctx, conn, c.Slot, os.Stdout)
}

func main() { cli.Main("schemactl", description, &command{}) }
