// Command pgapply writes JSON lines into a PostgreSQL database.
package main

import (
	"context"

	"github.com/walpipe/walpipe/internal/apply"
	"github.com/walpipe/walpipe/internal/cli"
)

const description = `Apply wal2json lines to a PostgreSQL database: each transaction once, whole and in order.

Examples:

	natssub --stream DOWN | pgapply --target postgres:///shop
	pgapply --target postgres:///copy monday.jsonl tuesday.jsonl
	jq -c 'select(.table == "sales")' monday.jsonl | pgapply --target postgres:///copy --no-position`

type command struct {
	apply.Config
	cli.Stage
}

func (c *command) Run(ctx context.Context) error { return apply.Run(ctx, c.Config) }

func main() { cli.Main("pgapply", description, &command{}) }
