package admin

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-json-experiment/json"

	"github.com/walpipe/walpipe/internal/status"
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
