package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// balanced holds in every state that pgbench commits, and in no state in between.
const balanced = `SELECT count(DISTINCT total) = 1 FROM (
	SELECT sum(abalance) FROM pgbench_accounts WHERE abalance <> 0 UNION ALL SELECT sum(tbalance) FROM pgbench_tellers
	UNION ALL SELECT sum(bbalance) FROM pgbench_branches UNION ALL SELECT sum(delta) FROM pgbench_history) t (sum), coalesce(sum, 0) total`

// supervised restarts a pair of stages when either has ended, as systemd would.
type supervised struct {
	*shell
	lines [2]func() string
	jobs  [2]*job
}

func (p *supervised) restart() {
	p.t.Helper()
	for _, j := range p.jobs {
		// -1 is a kill. A sink whose source died before it said anything has a clean, empty input.
		if j != nil && j.status() != -1 && j.status() != 0 {
			j.expect(75)
		}
	}
	p.jobs[0], p.jobs[1] = p.pipeline(p.lines[0](), p.lines[1]())
}

// It runs before the parallel tests, beside which a stage would do little between two kills.
func TestKillsLoseNothingDoubleNothingAndNeverShowHalf(t *testing.T) {
	s := newShell(t).with("WALPIPE_KEYLESS=inserts")
	s.run(`pgbench -qi "$WALPIPE_SOURCE"; pgbench -qi -I dtp "$WALPIPE_TARGET"; psql "$WALPIPE_TARGET" -c 'CREATE INDEX ON pgbench_accounts (abalance) WHERE abalance <> 0'`)
	// The snapshot must fit between two kills on a busy machine.
	s.source.exec("DELETE FROM pgbench_accounts WHERE aid > 2000")
	s.run(`pgbench --show-script tpcb-like 2>&1 | sed 's/100000/2000/' > load.sql`)
	load := s.start(`pgbench -n -c 2 -R 400 -T 600 -f load.sql "$WALPIPE_SOURCE"`)
	r := rand.New(rand.NewPCG(1, 2))
	pick := func(lines ...string) func() string { return func() string { return lines[r.IntN(len(lines))] } }
	pairs := []*supervised{
		{shell: s, lines: [2]func() string{pick("pgcapture --snapshot --catch-up always", "pgcapture --snapshot --catch-up never"), pick("natspub --hold 1s")}},
		{shell: s, lines: [2]func() string{pick("natssub"), pick("pgapply", "pgapply --batch-bytes 300")}},
	}
	for _, pair := range pairs {
		pair.restart()
	}
	observer, states := s.target.connect(), map[int]bool{}
	for range 200 {
		for deadline := time.Now().Add(time.Duration(r.IntN(300)) * time.Millisecond); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			var whole bool
			var applied int
			must(t, observer.QueryRow(context.Background(), "SELECT ("+balanced+"), (SELECT count(*) FROM pgbench_history)").Scan(&whole, &applied))
			if states[applied] = true; !whole {
				t.Fatal("the target shows part of a transaction")
			}
		}
		pair := pairs[r.IntN(2)]
		pair.jobs[r.IntN(2)].signal(syscall.SIGKILL)
		pair.restart()
	}
	load.signal(syscall.SIGKILL)
	load.status()
	pairs[1].lines[1] = pick("pgapply") // tiny batches would be slow on a backlog
	pairs[1].jobs[1].signal(syscall.SIGKILL)
	pairs[1].restart()
	s.target.awaitSameAs(s.source)
	if len(states) < 50 {
		t.Fatalf("only %d states were seen, so little was replicated between the kills", len(states))
	}
}

var peakMemory = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

func (j *job) peakMiB() int {
	j.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", j.PID()))
	must(j.t, err)
	kib, err := strconv.Atoi(string(peakMemory.FindSubmatch(status)[1]))
	must(j.t, err)
	return kib >> 10
}

// It runs before the parallel tests, beside which it could outlast their patience.
func TestHugeTransactionAndHugeValue(t *testing.T) {
	source := startPostgres(t, quick(map[string]string{"max_wal_size": "4GB"}))
	s := newShellOn(t, source, ownPostgres(t), sales, "CREATE TABLE blob (v text)").with("WALPIPE_NATS=" + startBroker(t, "").URL)
	s.run("pgcapture --keyless inserts --until now")
	s.source.exec("INSERT INTO sale SELECT g, g FROM generate_series(1, 5000000) g")
	capture, pub := s.pipeline("pgcapture", "natspub")
	sub, apply := s.pipeline("natssub", "pgapply")
	s.target.await("SELECT count(*) FROM (SELECT FROM sale WHERE id = 1) t", "1")
	for _, stage := range []*job{capture, pub, sub, apply} {
		if t.Logf("%s: %d MiB", stage.line, stage.peakMiB()); stage.peakMiB() >= 128 {
			t.Errorf("%s used %d MiB", stage.line, stage.peakMiB())
		}
	}
	s.source.exec("ALTER TABLE blob ALTER v SET STORAGE EXTERNAL", "INSERT INTO blob SELECT string_agg(repeat(md5(g::text), 32), E'\\n') FROM generate_series(1, 100000) g")
	s.target.await("SELECT octet_length(v) > 100e6 FROM blob", "t")
	s.target.expectSameAs(s.source)
}
