package main

import (
	"context"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/postgres"
)

//go:embed ledger.sql
var ledgerSchema string

const (
	topology = "keyless: full\ntables:\n  - match: public.journal\n  - match: public.*\n    writers: workers\n"

	// A trigger puts pgapply on its plain path. Workers drop this one, so that they take the fast path.
	addJournalTrigger = `CREATE TRIGGER write_journal AFTER UPDATE ON account FOR EACH ROW EXECUTE FUNCTION write_journal();
		ALTER TABLE account ENABLE ALWAYS TRIGGER write_journal`
	dropJournalTrigger = "DROP TRIGGER write_journal ON account"

	writePause = 60 * time.Millisecond
	auditPause = 100 * time.Millisecond
)

// writer is one client of a node's database.
type writer struct {
	name string
	home *node
	// committed is the last transaction whose commit was answered. Those that were tried since are in doubt.
	committed atomic.Int64
	inDoubt   int64
}

func (w *writer) post(ctx context.Context, conn *pgx.Conn) error {
	var n int64
	if err := conn.QueryRow(ctx, "SELECT post($1)", w.name).Scan(&n); err != nil {
		w.inDoubt++
		return err
	}
	if last := w.committed.Swap(n); n <= last || n > last+1+w.inDoubt {
		return fmt.Errorf("%s committed transaction %d, and its next one got the number %d", w.name, last, n)
	}
	w.inDoubt = 0
	return nil
}

// startClient repeats work on a node until the load stops. It may lose its connection; any other error fails the run.
func (f *fleet) startClient(n *node, pause time.Duration, work func(context.Context, *pgx.Conn) error) {
	var conn *pgx.Conn
	step := func() (err error) {
		n.application.RLock()
		defer n.application.RUnlock()
		if conn == nil || conn.IsClosed() {
			if conn, err = pgx.Connect(f.ctx, n.dsn()); err != nil {
				return err
			}
		}
		return work(f.ctx, conn)
	}
	f.clients.Go(func() {
		for !f.loadStopped.Load() && f.sleep(rand.N(2*pause)) {
			if err := step(); err != nil && (!postgres.Transient(err) || conn != nil && !conn.IsClosed()) {
				f.fail(fmt.Errorf("on %s: %w", n.name, err))
			}
		}
		if conn != nil {
			postgres.Close(conn.PgConn())
		}
	})
}

func (f *fleet) startLoad() {
	for _, w := range f.writers {
		f.startClient(w.home, writePause, w.post)
	}
	for _, n := range f.nodes {
		a := &auditor{fleet: f, node: n}
		f.startClient(n, auditPause, a.auditNews)
	}
}

func (f *fleet) stopLoad() {
	f.loadStopped.Store(true)
	f.clients.Wait()
}

func (f *fleet) committed() (total int64) {
	for _, w := range f.writers {
		total += w.committed.Load()
	}
	return total
}
