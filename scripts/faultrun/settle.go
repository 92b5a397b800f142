package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/testserver"
)

// patience covers the longest timeouts and pauses of the stages, on a busy machine.
const patience = 2 * time.Minute

// errNotYet is wrapped by a condition that may still come true.
var errNotYet = errors.New("gave up waiting")

func notYet(what string) error { return fmt.Errorf("%w until %s", errNotYet, what) }

func (f *fleet) await(condition func() error) error {
	for deadline := time.Now().Add(patience); f.ctx.Err() == nil; f.sleep(50 * time.Millisecond) {
		if err := condition(); !errors.Is(err, errNotYet) || time.Now().After(deadline) {
			return err
		}
	}
	return f.ctx.Err()
}

func (f *fleet) count(n *node, sql string) (count int64, err error) {
	err = f.query(n, func(conn *pgx.Conn) error { return conn.QueryRow(f.ctx, sql).Scan(&count) })
	return count, err
}

func (f *fleet) progress(n *node, w *writer) (int64, error) {
	return f.count(n, "SELECT n FROM account WHERE writer = '"+w.name+"'")
}

// awaitDelivery waits until a node has all that the writers have committed by now, or has stopped for good.
func (f *fleet) awaitDelivery(n *node, writers []*writer) error {
	for _, w := range writers {
		answered := w.committed.Load()
		want, err := f.progress(w.home, w) // which includes a commit that is in doubt
		if err != nil {
			return err
		}
		if err := f.await(func() error {
			got, err := f.progress(n, w)
			if err == nil && got < max(want, answered) && !n.down.isHalted() {
				return notYet(fmt.Sprintf("%s has transaction %d of %s; it is at %d", n.name, max(want, answered), w.name, got))
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// settle requires the fleet to catch up with no help but its supervisors', and audits every row.
func (f *fleet) settle() error {
	for _, n := range f.nodes {
		if err := f.awaitDelivery(n, f.writers); err != nil {
			return err
		}
		if _, err := f.auditAll(n); err != nil {
			return err
		}
	}
	// No two writers share a row, so main parks only what it takes twice or out of order.
	if parked, err := f.count(f.main(), "SELECT count(*) FROM walpipe.parked"); err != nil || parked > 0 {
		return errors.Join(err, fmt.Errorf("main has parked %d transactions", parked))
	}
	return f.replayArchive()
}

// finish stops the load. Then every outbox must empty, and every node hold main's rows.
func (f *fleet) finish() error {
	f.stopLoad()
	if err := f.settle(); err != nil {
		return err
	}
	want, err := testserver.Digest(f.ctx, f.main().dsn())
	if err != nil {
		return err
	}
	for _, n := range append(slices.Clone(f.workers()), f.archive.node) {
		if err := f.await(func() error {
			if got, err := testserver.Digest(f.ctx, n.dsn()); err != nil || got != want {
				return errors.Join(err, notYet(fmt.Sprintf("%s holds\n%sand not\n%s", n.name, want, got)))
			}
			if waiting, err := f.count(n, "SELECT count(*) FROM walpipe.outbox_transaction"); err != nil || waiting > 0 {
				return errors.Join(err, notYet("the outbox of "+n.name+" is empty"))
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}
