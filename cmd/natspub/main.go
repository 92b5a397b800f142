// Command natspub writes JSON lines into a NATS JetStream stream.
package main

import (
	"context"

	"github.com/walpipe/walpipe/internal/cli"
	"github.com/walpipe/walpipe/internal/publish"
)

const description = `Pack wal2json lines into a NATS JetStream stream, each transaction once.

Examples:

	pgcapture --source postgres:///main --slot down | natspub --nats nats://broker --stream DOWN
	natspub --stream DOWN --max-age 30d --replicas 3 monday.jsonl`

type command struct {
	publish.Config
	cli.Stage
}

func (c *command) Run(ctx context.Context) error { return publish.Run(ctx, c.Config) }

func main() { cli.Main("natspub", description, &command{}) }
