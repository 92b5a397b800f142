// Command outboxrelay writes a worker's own transactions, or a plain database's events, as JSON lines.
package main

import (
	"context"
	"os"

	"github.com/walpipe/walpipe/internal/cli"
	"github.com/walpipe/walpipe/internal/relay"
)

const description = `Write a database's outbox to standard output, as wal2json lines: a worker's own transactions, and the events that an application enqueues.

Examples:

	outboxrelay --source postgres:///shop | natspub --nats nats://broker --stream UP
	outboxrelay --source postgres:///shop --until now | jq`

type command struct {
	relay.Config
	cli.Stage
}

func (c *command) Run(ctx context.Context) error { return relay.Run(ctx, c.Config, os.Stdout) }

func main() { cli.Main("outboxrelay", description, &command{}) }
