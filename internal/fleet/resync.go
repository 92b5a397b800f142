package fleet

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
)

// Resync sends again each replicated table that a pattern matches, in a transaction of its own.
func Resync(ctx context.Context, conn *pgx.Conn, match pattern.Pattern, out io.Writer) error {
	if err := CheckMain(ctx, conn); err != nil {
		return err
	}
	if err := store.Lock(ctx, conn, true); err != nil {
		return err
	}
	tables, err := publication.Tables(ctx, conn)
	if err != nil {
		return err
	}
	routes, err := store.Routes(ctx, conn)
	if err != nil {
		return err
	}
	tables = slices.DeleteFunc(tables, func(t *publication.Table) bool {
		_, replicated := routes[t.Name]
		return !replicated || !slices.ContainsFunc(t.Names(), match.Match)
	})
	if len(tables) == 0 {
		return fault.Fixf("add it to the topology file, and reconcile", "no replicated table matches %s", match)
	}
	for _, t := range tables {
		var rows int64
		if err := Briefly(ctx, conn, func() (err error) {
			rows, err = Resend(ctx, conn, t.Name)
			return err
		}); err != nil {
			return err
		}
		fmt.Fprintf(out, "sent %s: %d rows\n", t, rows)
	}
	return nil
}
