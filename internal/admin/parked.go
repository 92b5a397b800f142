package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/apply"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/parked"
	"github.com/walpipe/walpipe/internal/pipe"
)

type parkedCommands struct {
	List    listParked    `cmd:"" help:"List them, each with its node, time and cause."`
	Show    showParked    `cmd:"" help:"Print their lines, to be mended with jq and given to pgapply."`
	Retry   retryParked   `cmd:"" help:"Apply them as they are, and remove each that succeeds."`
	Discard discardParked `cmd:"" help:"Remove them for good."`
}

type listParked struct {
	JSON bool `help:"Print one JSON object for each."`
}

func (l *listParked) Run(ctx context.Context, root *Commands) error {
	return root.onMain(ctx, func(conn *pgx.Conn) error {
		list, err := parked.List(ctx, conn)
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		if !l.JSON && len(list) > 0 {
			fmt.Fprintln(table, "ID\tNODE\tPARKED\tCAUSE")
		}
		for _, t := range list {
			if line, _ := json.Marshal(t); l.JSON {
				fmt.Printf("%s\n", line)
			} else {
				fmt.Fprintf(table, "%d\t%s\t%s\t%s\n", t.ID, t.Node, t.At.UTC().Format(time.RFC3339), strings.Join(strings.Fields(t.Cause), " "))
			}
		}
		return cmp.Or(err, table.Flush())
	})
}

// each runs work for the ids, or if there are none, for all that is parked.
func (c *Commands) each(ctx context.Context, ids []int64, work func(*pgx.Conn, int64) error) error {
	return c.onMain(ctx, func(conn *pgx.Conn) error {
		if len(ids) == 0 {
			list, err := parked.List(ctx, conn)
			if err != nil {
				return err
			}
			for _, t := range list {
				ids = append(ids, t.ID)
			}
		}
		var failures []error
		for _, id := range ids {
			if failures = append(failures, work(conn, id)); ctx.Err() != nil {
				break
			}
		}
		return errors.Join(failures...)
	})
}

type showParked struct {
	IDs []int64 `arg:"" optional:"" name:"id" help:"Which; default: all."`
}

func (s *showParked) Run(ctx context.Context, root *Commands) error {
	return root.each(ctx, s.IDs, func(conn *pgx.Conn, id int64) error { return parked.Show(ctx, conn, id, os.Stdout) })
}

type retryParked struct {
	IDs []int64 `arg:"" optional:"" name:"id" help:"Which; default: all, oldest first."`
}

func (r *retryParked) Run(ctx context.Context, root *Commands) error {
	return root.each(ctx, r.IDs, func(conn *pgx.Conn, id int64) error {
		showErr, err := pipe.Join(func(out *os.File) error { return parked.Show(ctx, conn, id, out) }, func(in *os.File) error {
			return apply.Run(ctx, apply.Config{Target: root.DB, BatchBytes: 8 << 20, Unpark: id, Input: pipe.Input{Stdin: in}})
		})
		if err := cmp.Or(err, showErr); err != nil {
			return fault.Fixf("it is still parked", "transaction %d: %s", id, strings.TrimPrefix(err.Error(), "standard input, "))
		}
		fmt.Println("applied", id)
		return nil
	})
}

type discardParked struct {
	IDs []int64 `arg:"" name:"id" help:"Which."`
}

func (d *discardParked) Run(ctx context.Context, root *Commands) error {
	return root.each(ctx, d.IDs, func(conn *pgx.Conn, id int64) error {
		return printSummary(fmt.Sprint("discarded ", id), parked.Discard(ctx, conn, id))
	})
}
