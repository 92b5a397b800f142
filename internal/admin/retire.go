package admin

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/store"
)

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
