// Benchmark measures walpipe beside PostgreSQL's own tools, on the same
// backlogs and servers, and prints Markdown. scripts/bench runs it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/walpipe/walpipe/scripts/internal/pipeline"
)

type options struct {
	Legs      []string `enum:"${legs}" placeholder:"LEG" help:"Legs to run, of: ${legs}. Default: all of them."`
	Workloads []string `enum:"${workloads}" placeholder:"NAME" help:"Workloads to run the legs on, of: ${workloads}. Default: each leg's own, which live and fleet legs always keep."`
	Runs      int      `default:"3" help:"Runs to take the median of."`
	Scale     float64  `default:"1" help:"Multiplies the size of backlogs and tables, and the length of live legs."`
	Profiles  string   `type:"path" placeholder:"DIR" help:"Keep a CPU profile of each stage's last run here, relative to the repository."`
	Verbose   bool     `help:"Show the stages' logs."`
}

// Validate is called by kong.
func (o options) Validate() error {
	if o.Runs < 1 || !(o.Scale > 0) {
		return errors.New("--runs and --scale must be above zero")
	}
	return nil
}

func main() {
	var legNames, workloadNames []string
	for _, l := range legs {
		legNames = append(legNames, l.name)
	}
	for _, w := range backlogWorkloads {
		workloadNames = append(workloadNames, w.name)
	}
	var opts options
	kong.Parse(&opts, kong.Name("scripts/bench"),
		kong.Description("Measure walpipe beside PostgreSQL's own tools. Run nothing else meanwhile.\n\n"+
			"Example: scripts/bench --legs worker,all --workloads tpcb --runs 1 --profiles /tmp/profiles"),
		kong.Vars{"legs": strings.Join(legNames, ", "), "workloads": strings.Join(workloadNames, ", ")})
	pipeline.Main(opts.run)
}

func (o options) run(ctx context.Context, binDir string) error {
	if o.Profiles != "" {
		if err := os.MkdirAll(o.Profiles, 0o755); err != nil {
			return err
		}
	}
	source, err := startPostgres()
	if err != nil {
		return err
	}
	r := &rig{options: o, binDir: binDir, source: source}
	defer r.close()
	if r.dumps, err = os.MkdirTemp("", "walpipe-dumps-"); err != nil {
		return err
	}
	defer os.RemoveAll(r.dumps)
	// schemactl must find the very pg_dump and pg_restore that it is compared with.
	if err := os.Setenv("PATH", filepath.Dir(source.Bin("pg_dump"))+":"+os.Getenv("PATH")); err != nil {
		return err
	}

	chosen := o.chosenLegs()
	measured := &results{series: map[entry]series{}}
	for _, w := range allWorkloads {
		if err := r.measure(ctx, w.scaled(o.Scale), contendersOn(chosen, w, false), measured); err != nil {
			return err
		}
		if err := r.measure(ctx, w.scaled(o.Scale/10), contendersOn(chosen, w, true), measured); err != nil {
			return err
		}
	}
	r.report(chosen, measured)
	return nil
}

// measure lets the contenders take turns on one backlog, so that a machine's drift falls on all alike.
func (r *rig) measure(ctx context.Context, w workload, contenders []contender, measured *results) (err error) {
	var b *backlog
	for run := 1; run <= r.Runs; run++ {
		for _, c := range contenders {
			if c.counted && run > 1 {
				continue
			}
			// A live leg writes to the source, so each of its trials needs a new one.
			if b == nil || c.writes {
				fmt.Fprintf(os.Stderr, "%s: preparing %d transactions\n", w.name, w.transactions)
				if b, err = r.newBacklog(ctx, w); err != nil {
					return fmt.Errorf("prepare %s: %w", w.name, err)
				}
				defer b.close()
			}
			s, err := b.try(ctx, c)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", w.name, c.name, err)
			}
			measured.add(w, c, s)
			fmt.Fprintf(os.Stderr, "%s: run %d, %s: %.2f s\n", w.name, run, c.name, s[seconds])
		}
	}
	return nil
}
