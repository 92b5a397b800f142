package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/walpipe/walpipe/internal/testserver"
)

// fleet is a main on a server of its own, since its slot has a fixed name. Its shell's source is main.
type fleet struct {
	*shell
	main       *database
	migrations int
}

const everyTable = "tables:\n  - match: '*'\n    keyless: full\n"

func newFleet(t *testing.T, topology string, schema ...string) *fleet {
	t.Helper()
	s := newShellOn(t, ownPostgres(t), sharedTarget).with("WALPIPE_SLOT=walpipe")
	s.slot = "walpipe"
	s.source.exec(schema...)
	f := &fleet{shell: s, main: s.source}
	f.reconcile(topology)
	return f
}

func (f *fleet) reconcile(topology string) {
	f.t.Helper()
	f.write("topology.yaml", topology)
	f.run("schemactl reconcile topology.yaml")
}

// worker is a restored database. Its shell's target, and schemactl's database, is that.
type worker struct {
	*shell
	db   *database
	name string
}

func (f *fleet) emptyNode(server *testserver.Postgres, name string) *worker {
	f.t.Helper()
	db := newDatabase(f.t, server)
	return &worker{f.with("WALPIPE_TARGET="+db.dsn, "WALPIPE_DB="+db.dsn, "WALPIPE_SOURCE="+db.dsn), db, name}
}

// addWorker restores the directory "snapshot", which it takes first if there is none.
func (f *fleet) addWorker(name string) *worker {
	f.t.Helper()
	if _, err := os.Stat(filepath.Join(f.dir, "snapshot")); err != nil {
		f.run("schemactl snapshot snapshot")
	}
	w := f.emptyNode(sharedTarget, name)
	w.run("schemactl restore snapshot --node " + name)
	return w
}

// sendDown brings the workers up to date, with pipelines that end.
func (f *fleet) sendDown(workers ...*worker) {
	f.t.Helper()
	f.run("pgcapture --until now | natspub")
	for _, w := range workers {
		w.run("natssub --until now | pgapply")
	}
}

// addMigration writes the next migration's files.
func (f *fleet) addMigration(up, down string) {
	f.migrations++
	f.write(fmt.Sprintf("migrations/%03d_change.up.sql", f.migrations), up)
	f.write(fmt.Sprintf("migrations/%03d_change.down.sql", f.migrations), down)
}

func (f *fleet) migrate(up string) {
	f.t.Helper()
	f.addMigration(up, "")
	f.run("schemactl migrate up migrations")
}

func (s *shell) schemaOf(db *database) string {
	s.t.Helper()
	// Replica identities differ: only main publishes. And only PostgreSQL 18 has names for NOT NULL.
	return s.run(sharedTarget.Bin("pg_dump") + " --schema-only --no-publications -N walpipe '" + db.dsn + `' | grep -v -e '^\\' -e 'REPLICA IDENTITY' -e '^--' -e '^$' -e walpipe |
		sed -E 's/CONSTRAINT \w+ NOT NULL/NOT NULL/'`)
}

func (w *worker) expectSameSchema(main *database) {
	w.t.Helper()
	if got, want := w.schemaOf(w.db), w.schemaOf(main); got != want {
		w.t.Fatalf("the schemas differ\n got:\n%s\nwant:\n%s", got, want)
	}
}

func supervise(s *shell, source, sink string) *supervised {
	s.t.Helper()
	p := &supervised{shell: s, lines: [2]func() string{func() string { return source }, func() string { return sink }}}
	p.restart()
	return p
}

// killUntil kills a random stage every so often, and restarts what has ended, until done.
func killUntil(r *rand.Rand, pairs []*supervised, done func() bool) (kills int) {
	for ; !done(); kills++ {
		time.Sleep(time.Duration(50+r.IntN(300)) * time.Millisecond)
		victim := pairs[r.IntN(len(pairs))].jobs[r.IntN(2)]
		victim.signal(syscall.SIGKILL)
		victim.status()
		revive(pairs)
	}
	return kills
}

func revive(pairs []*supervised) {
	for _, p := range pairs {
		if !p.jobs[0].running() || !p.jobs[1].running() {
			p.restart()
		}
	}
}

func lines(text ...string) string { return strings.Join(text, "\n") }
