// Package admin is schemactl's commands: their flags, and what they print.
package admin

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fleet"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/snapshot"
	"github.com/walpipe/walpipe/internal/topology"
)

// Commands is schemactl's command line.
type Commands struct {
	DB string `placeholder:"DSN" help:"Database, as a URL or keyword string. libpq's variables and password file fill in the rest."`
	broker.Flags

	Reconcile reconcile      `cmd:"" help:"Make the database a main that follows a topology file."`
	Snapshot  takeSnapshot   `cmd:"" help:"Dump schema and rows at an exact stream position."`
	Restore   restore        `cmd:"" help:"Make an empty database a worker, from a snapshot."`
	Resync    resync         `cmd:"" help:"Send a table's rows to the workers again."`
	Migrate   migrations     `cmd:"" help:"Change the schema of main and, in order with the data, of its workers."`
	Status    showStatus     `cmd:"" help:"Show how this node, and on main the fleet, is doing. The exit status is 1 if there is a problem."`
	Verify    verifyFleet    `cmd:"" help:"Compare the workers with main, through the streams."`
	Retire    retire         `cmd:"" help:"Stop expecting a worker in status and verify."`
	Parked    parkedCommands `cmd:"" help:"See to the workers' transactions that main could not apply."`
	Cleanup   cleanup        `cmd:"" help:"Drop a slot and the publications that walpipe made for it."`
}

func (c *Commands) withDatabase(ctx context.Context, work func(*pgx.Conn) error) error {
	conn, err := postgres.Open(ctx, c.DB)
	if err != nil {
		return err
	}
	defer postgres.Close(conn.PgConn())
	return work(conn)
}

func (c *Commands) onMain(ctx context.Context, work func(*pgx.Conn) error) error {
	return c.withDatabase(ctx, func(conn *pgx.Conn) error {
		if err := fleet.CheckMain(ctx, conn); err != nil {
			return err
		}
		return work(conn)
	})
}

// withBroker does nothing unless --nats is given.
func (c *Commands) withBroker(ctx context.Context, work func(context.Context, *broker.Conn) error) error {
	if c.NATS == "" {
		return nil
	}
	return c.Use(ctx, work)
}

func printSummary(summary string, err error) error {
	if err == nil {
		fmt.Println(summary)
	}
	return err
}

type reconcile struct {
	File   string `arg:"" help:"The topology, as YAML."`
	DryRun bool   `help:"Say what would change, and change nothing."`
}

func (r *reconcile) Run(ctx context.Context, root *Commands) error {
	rules, err := topology.Read(r.File)
	if err != nil {
		return err
	}
	return root.withDatabase(ctx, func(conn *pgx.Conn) error {
		changes, err := fleet.Reconcile(ctx, conn, rules, r.DryRun)
		if err == nil {
			err = root.withBroker(ctx, func(ctx context.Context, conn *broker.Conn) error {
				dropped, err := conn.DropIdleReaders(ctx, r.DryRun)
				changes = append(changes, dropped...)
				return err
			})
		}
		if err == nil || len(changes) > 0 {
			fleet.PrintChanges(os.Stdout, changes, r.DryRun)
		}
		return err
	})
}

type takeSnapshot struct{ snapshot.TakeConfig }

func (s *takeSnapshot) Run(ctx context.Context, root *Commands) error {
	return root.withDatabase(ctx, func(conn *pgx.Conn) error { return printSummary(snapshot.Take(ctx, conn, root.DB, s.TakeConfig)) })
}

type restore struct {
	snapshot.RestoreConfig
	Stream string `default:"DOWN" help:"With --nats, the stream that must still hold what follows the snapshot."`
}

func (r *restore) Validate() error {
	return cmp.Or(r.RestoreConfig.Validate(), broker.CheckStreamName(r.Stream))
}

func (r *restore) Run(ctx context.Context, root *Commands) error {
	checkStream := func(position format.Stamp) error {
		return root.withBroker(ctx, func(ctx context.Context, conn *broker.Conn) error {
			return conn.CheckContinues(ctx, r.Stream, position)
		})
	}
	return root.withDatabase(ctx, func(conn *pgx.Conn) error {
		return printSummary(snapshot.Restore(ctx, conn, root.DB, r.RestoreConfig, checkStream))
	})
}

type resync struct {
	Table pattern.Pattern `arg:"" help:"A table, or a pattern for several. Writes to it on main wait while it is read."`
}

func (r *resync) Run(ctx context.Context, root *Commands) error {
	return root.withDatabase(ctx, func(conn *pgx.Conn) error { return fleet.Resync(ctx, conn, r.Table, os.Stdout) })
}

type cleanup struct {
	// A pipeline's own variable must not name the slot to destroy.
	Slot string `env:"WALPIPE_CLEANUP_SLOT" placeholder:"NAME" help:"Slot to drop, with its unread changes. Default: walpipe's only slot, if it has none."`
}

func (c *cleanup) Run(ctx context.Context, root *Commands) error {
	return root.withDatabase(ctx, func(conn *pgx.Conn) error { return publication.Cleanup(ctx, conn, c.Slot, os.Stdout) })
}
