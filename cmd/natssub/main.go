// Command natssub writes the transactions of a NATS JetStream stream as JSON lines.
package main

import (
	"context"
	"os"

	"github.com/walpipe/walpipe/internal/cli"
	"github.com/walpipe/walpipe/internal/subscribe"
)

const description = `Write the transactions of a NATS JetStream stream to standard output, as wal2json lines.

Examples:

	natssub --nats nats://broker --stream DOWN | pgapply --target postgres:///shop
	natssub --stream DOWN --from now --table public.sales | jq
	natssub --stream DOWN --until now >> archive.jsonl`

type command struct {
	subscribe.Config
	cli.Stage
}

func (c *command) Run(ctx context.Context) error { return subscribe.Run(ctx, c.Config, os.Stdout) }

func main() { cli.Main("natssub", description, &command{}) }
