package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/fleet"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/store"
	"github.com/walpipe/walpipe/internal/verify"
)

type verifyFleet struct {
	Repair  bool          `help:"On main: send the ranges that differ, and verify again."`
	Timeout time.Duration `default:"2m" help:"How long to wait for the workers' reports."`
	pattern.Flags
}

func (v *verifyFleet) Run(ctx context.Context, root *Commands) error {
	filter, err := v.Filter()
	if err != nil {
		return err
	}
	return root.withDatabase(ctx, func(conn *pgx.Conn) error {
		switch node, err := store.ReadNode(ctx, conn); {
		case err != nil:
			return err
		case node.Role == store.Plain:
			return fleet.ErrNotMain
		case node.Role == store.Main:
			return v.onMain(ctx, conn, filter)
		case v.Repair || !filter.IsZero():
			return fault.Usage(errors.New("--repair, --table and --exclude are for main"))
		default:
			result, err := verify.Request(ctx, conn, node, v.Timeout)
			if err != nil {
				return err
			}
			return printResults([]verify.Result{result})
		}
	})
}

func (v *verifyFleet) onMain(ctx context.Context, conn *pgx.Conn, filter pattern.Filter) error {
	for repair := v.Repair; ; repair = false {
		run := verify.Run{Name: verify.NewRun(), Filter: filter, Patience: v.Timeout}
		if err := run.Ask(ctx, conn); err != nil {
			return err
		}
		results, err := run.Collect(ctx, conn, v.Timeout)
		if err != nil {
			return err
		}
		if verdict := errors.Join(run.Missed(), printResults(results)); !repair || !slices.ContainsFunc(results, verify.Result.Repairable) {
			return verdict
		}
		rows, err := run.Repair(ctx, conn, results)
		if err != nil {
			return err
		}
		fmt.Printf("sent %d rows; verifying again\n", rows)
	}
}

// printResults returns an error unless every worker matches.
func printResults(results []verify.Result) error {
	var silent, differing, failed int
	for _, r := range results {
		for _, finding := range r.Findings {
			fmt.Printf("%s: %s\n", r.Node, finding)
		}
		switch verdict := r.Verdict(); {
		case !r.Answered:
			silent++
			fmt.Printf("%s: no answer\n", r.Node)
		case verdict == verify.Matches:
			fmt.Printf("%s: matches main\n", r.Node)
		case verdict == verify.Incomplete:
			fmt.Printf("%s: incomplete; the other ranges match main\n", r.Node)
		case verdict == verify.Unverified:
			failed++
		default:
			differing++
		}
	}
	switch {
	case differing > 0:
		return fault.Fixf("`schemactl verify --repair` on main sends the ranges that differ", "%d of %d workers differ from main, and %d did not answer", differing, len(results), silent)
	case failed > 0:
		return errors.New("main could not take all of its checksums")
	case silent > 0 || len(results) == 0:
		return fault.Fixf("verify needs both pipelines of main and of each worker; `schemactl status` shows which are stopped",
			"%d of %d known workers answered", len(results)-silent, len(results))
	}
	return nil
}
