// Command pgcapture writes a PostgreSQL database's changes as JSON lines.
package main

import (
	"context"
	"os"

	"github.com/walpipe/walpipe/internal/capture"
	"github.com/walpipe/walpipe/internal/cli"
)

const description = `Write a PostgreSQL database's changes to standard output, as wal2json lines.

Examples:

	pgcapture --source postgres:///shop | jq
	pgcapture --source postgres:///shop --slot copy --snapshot | pgapply --target postgres:///copy
	pgcapture --source postgres:///shop --slot down | natspub --stream DOWN
	pgcapture --source postgres:///shop --slot log --table 'sales.*' --until now >> sales.jsonl`

type command struct {
	capture.Config
	cli.Stage
}

func (c *command) Run(ctx context.Context) error { return capture.Run(ctx, c.Config, os.Stdout) }

func main() { cli.Main("pgcapture", description, &command{}) }
