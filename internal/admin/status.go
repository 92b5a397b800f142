package admin

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-json-experiment/json"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/status"
	"github.com/walpipe/walpipe/internal/store"
)

type showStatus struct {
	JSON bool `help:"Print one JSON object."`
	status.Config
}

func (s *showStatus) Run(ctx context.Context, root *Commands) (err error) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // all that matters is in the report
	report := status.Inspect(ctx, root.DB, root.Flags, s.Config)
	if s.JSON {
		err = json.MarshalWrite(os.Stdout, report)
		fmt.Println()
	} else {
		err = report.Print(os.Stdout)
	}
	if err == nil && len(report.Problems) > 0 {
		err = fmt.Errorf("problems found: %d", len(report.Problems))
	}
	return err
}

type retire struct {
	Node string `arg:"" help:"The worker's name."`
}

func (r *retire) Run(ctx context.Context, root *Commands) error {
	return root.onMain(ctx, func(conn *pgx.Conn) error {
		found, err := store.Retire(ctx, conn, r.Node)
		if err == nil && !found {
			err = fault.Fixf("`schemactl status` lists the workers", "main has not heard of a worker %q", r.Node)
		}
		return printSummary("retired "+r.Node, err)
	})
}
