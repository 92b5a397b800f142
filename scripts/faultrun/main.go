// Faultrun injects seeded faults into a main, two workers and their broker, and checks
// that every node shows each committed transaction once and whole. scripts/faults runs it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/walpipe/walpipe/scripts/internal/pipeline"
)

type options struct {
	Seed   uint64        `default:"1" help:"Decides the faults that are drawn, their targets and their lengths."`
	Faults int           `default:"200" help:"How many to inject (default ${default})."`
	Only   string        `placeholder:"KIND" help:"Inject only this kind: ${kinds}."`
	Round  int           `default:"200" help:"After this many faults, every node must catch up unaided (default ${default})."`
	Long   time.Duration `default:"1m" help:"How long a long fault lasts (default ${default}). natspub's --hold is three times this."`
	Brief  time.Duration `default:"3s" help:"The longest that any other lasts (default ${default})."`
	Pace   time.Duration `default:"350ms" help:"Mean pause between the starts of two faults (default ${default})."`
	Plant  string        `enum:",loss,duplicate" default:"" placeholder:"loss|duplicate" help:"Tamper with one transaction on its way to a worker. The run must then fail."`
	Log    string        `type:"path" placeholder:"FILE" help:"Write the faults and all that the stages log here (default: a temporary file, kept on failure)."`
}

// Validate is called by the flag parser.
func (o *options) Validate() error {
	if o.Faults < 1 || o.Round < 1 || o.Brief <= 0 || o.Long < o.Brief || o.Pace <= 0 {
		return errors.New("--faults, --round, --brief and --pace must be more than 0, and --long at least --brief")
	}
	if o.Only != "" && !slices.Contains(kindNames(), o.Only) {
		return fmt.Errorf("--only takes one of %s", strings.Join(kindNames(), ", "))
	}
	return nil
}

func (o *options) hold() time.Duration { return 3 * o.Long }

func main() {
	var o options
	kong.Parse(&o, kong.Name("faults"), kong.Vars{"kinds": strings.Join(kindNames(), ", ")},
		kong.Description("Inject faults into a throwaway fleet under load, and audit every node."))
	pipeline.Main(func(ctx context.Context, binDir string) error { return run(ctx, binDir, o, os.Stdout) })
}

func run(ctx context.Context, binDir string, o options, out io.Writer) error {
	log, err := openLog(o.Log)
	if err != nil {
		return err
	}
	defer log.file.Close()
	f := newFleet(ctx, binDir, o, log)
	s := newSchedule(f, out)
	if err = f.start(); err == nil {
		err = s.run()
	}
	if err == nil {
		err = f.finish()
	}
	err = f.close(err)
	s.printCounts()
	if err != nil {
		return fmt.Errorf("seed %d: %w\nthe log is %s", o.Seed, err, log.file.Name())
	}
	fmt.Fprintf(out, "\nAll %d transactions are on every node exactly once, and none of %d audits saw part of one.\n", f.committed(), f.audits.Load())
	if o.Log == "" {
		return os.Remove(log.file.Name())
	}
	return nil
}
