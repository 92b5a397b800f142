package main

import (
	"context"
	"fmt"
	"math"
	"os/exec"
	"path"
	"slices"

	"github.com/walpipe/walpipe/internal/testserver"
	"github.com/walpipe/walpipe/scripts/internal/pipeline"
)

// workloadsDir is relative to the repository's root, where scripts/bench runs this program.
const workloadsDir = "scripts/benchmark/workloads"

// A workload is a schema, the rows that every node starts with, and pgbench's writes on top.
type workload struct {
	name         string
	dir          string // holds schema.sql, seed.sql and <script>.pgbench
	script       string // empty for pgbench's own
	size         int    // :size in seed.sql and the script; 0 without a seed
	transactions int
	clients      int
	protocol     string
}

var (
	bulk      = workload{"bulk", "rows", "bulk", 0, 1000, 1, "prepared"}
	single    = workload{"single", "rows", "single", 0, 300_000, 4, "prepared"}
	tpcb      = workload{"tpcb", "tpcb", "", 10, 100_000, 4, "prepared"}
	wide      = workload{"wide", "wide", "wide", 0, 1000, 1, "prepared"}
	scattered = workload{"scattered", "scattered", "scattered", 5000, 8000, 1, "simple"}
	many      = workload{"many", "many", "many", 1000, 50_000, 4, "simple"}

	backlogWorkloads = []workload{bulk, single, tpcb, wide, scattered, many}

	// live has no backlog: its legs write while replication runs.
	live = workload{"live", "rows", "single", 0, 0, 4, "prepared"}

	// The source of these becomes a main, so they cannot share a backlog with other legs.
	stored = workload{"stored", "rows", "bulk", 0, 1000, 1, "prepared"}
	keyed  = workload{"keyed", "keyed", "", 10, 0, 4, "prepared"}
	large  = workload{"large", "keyed", "", 50, 0, 4, "prepared"}

	allWorkloads = slices.Concat(backlogWorkloads, []workload{live, stored, keyed, large})
)

const rowsPerBulk = 1000 // in a transaction of bulk.pgbench

func (w workload) scaled(scale float64) workload {
	w.size = int(math.Ceil(float64(w.size) * scale))
	w.transactions = int(math.Ceil(float64(w.transactions) * scale))
	return w
}

func (w workload) perClient() int { return (w.transactions + w.clients - 1) / w.clients }

// create makes a database with the workload's tables and, if seeded, its first rows.
func (w workload) create(ctx context.Context, pg *testserver.Postgres, db string, seeded bool) error {
	if err := recreate(ctx, pg, db, emptyDB); err != nil {
		return err
	}
	args := []string{"-X", "--set=ON_ERROR_STOP=1", fmt.Sprint("--set=size=", w.size), "--dbname", pg.DSN(db),
		"--command", createMarkers, "--file", path.Join(workloadsDir, w.dir, "schema.sql")}
	if seeded && w.size > 0 {
		args = append(args, "--file", path.Join(workloadsDir, w.dir, "seed.sql"), "--command", "VACUUM (FREEZE, ANALYZE)")
	}
	return pipeline.New(exec.CommandContext(ctx, pg.Bin("psql"), args...)).Run()
}

// write runs the workload's transactions on the source. Its sessions alone do
// not wait for the disk, which makes no difference to the WAL they leave.
func (w workload) write(ctx context.Context, source *testserver.Postgres, extraArgs ...string) error {
	args := []string{"--no-vacuum", "--protocol", w.protocol, fmt.Sprint("--define=size=", w.size),
		fmt.Sprint("--client=", w.clients), fmt.Sprint("--transactions=", w.perClient())}
	if w.script != "" {
		args = append(args, "--file", path.Join(workloadsDir, w.dir, w.script+".pgbench"))
	}
	args = append(args, extraArgs...)
	args = append(args, source.DSN(benchDB)+"&options=-csynchronous_commit%3Doff")
	return pipeline.New(exec.CommandContext(ctx, source.Bin("pgbench"), args...)).Run()
}
