package apply

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// Deliver implements pipe.Sink.
func (a *applier) Deliver(ctx context.Context, next *pipe.Batch[*batch]) (_ pipe.Report, err error) {
	a.batch, a.backlog, a.committed = next.Lines, next.Full && time.Since(a.lastFlush) < 2*time.Second, format.Ledger{}
	transactions := next.Transactions
	a.lockTimeouts = 0
	a.newest, a.newestAt = transactions[len(transactions)-1].Stamp, format.ParseTimestamp(next.Timestamp)
	if transactions[0].Continued {
		if err = a.continueLarge(ctx, transactions[0]); err != nil {
			return pipe.Report{}, err
		}
		transactions = transactions[1:]
	}
	if len(transactions) > 0 {
		err = a.applyOrBisect(ctx, transactions)
	}
	return reportOf(a.committed), err
}

// applyOrBisect commits all that comes before the first transaction that fails.
func (a *applier) applyOrBisect(ctx context.Context, transactions []pipe.Transaction) error {
	err := fault.Retry(ctx, func(err error) bool { return transient(err) && !a.blockedWorker(err, transactions) }, func() error {
		if err := a.connect(ctx); err != nil {
			return err
		}
		err := a.apply(ctx, transactions)
		if postgres.Code(err) == postgres.LockNotAvailable {
			a.lockTimeouts++
		}
		return err
	})
	if err == nil || a.conn == nil || a.conn.IsClosed() {
		return err
	} else if ctx.Err() != nil { // the next run finds out whose fault it is
		return ctx.Err()
	}
	first, half := transactions[0], len(transactions)/2
	if half == 0 {
		if a.blockedWorker(err, transactions) {
			slog.Warn("a worker's transaction waits for a lock on main; it is left for the worker to send again, so that the others go on",
				"origin", first.Stamp.Origin, "cause", a.describeFailure(err, ""))
			a.open, a.suspensions[first.Stamp.Origin] = nil, "a lock on main was not free"
			return nil
		}
		if a.doom(first, err) {
			return a.applyOrBisect(ctx, transactions)
		}
		if !first.Loose || first.To-first.From < 2 {
			return a.explain(err, first)
		}
		transactions, half = []pipe.Transaction{first, first}, 1
		transactions[0].To = (first.From + first.To) / 2
		transactions[1].From = transactions[0].To
	}
	if err := a.applyOrBisect(ctx, transactions[:half]); err != nil {
		return err
	}
	return a.applyOrBisect(ctx, transactions[half:])
}

// blockedWorker reports whether workers' transactions have waited for a lock several times over.
func (a *applier) blockedWorker(err error, transactions []pipe.Transaction) bool {
	if postgres.Code(err) != postgres.LockNotAvailable || !a.fromWorkers() || transactions[0].Stamp.Batch == "" {
		return false
	}
	return a.lockTimeouts >= 3
}

func transient(err error) bool {
	return postgres.Transient(err) || errors.Is(err, errTableChanged) || errors.Is(err, errOvertaken)
}

// continueLarge cannot try again, as the earlier pieces are gone from memory; the source still has them.
func (a *applier) continueLarge(ctx context.Context, piece pipe.Transaction) error {
	if piece.Aborted || a.open == nil {
		_ = a.undo(ctx, "ROLLBACK")
		return nil
	}
	err := a.apply(ctx, []pipe.Transaction{piece})
	if a.doom(piece, err) {
		slog.Warn("a worker's large transaction has failed, and will be parked when the worker sends it again", "origin", piece.Stamp.Origin)
		_ = a.undo(ctx, "ROLLBACK")
		a.open, a.suspensions[piece.Stamp.Origin] = nil, "a large transaction has failed"
		return nil
	}
	if transient(err) {
		return fault.Restart(fmt.Errorf("%s: a transaction larger than a batch was interrupted: %w", piece.At, err))
	}
	return a.explain(err, piece)
}

// apply tries one path after another, each on a fresh view of the catalog.
func (a *applier) apply(ctx context.Context, transactions []pipe.Transaction) error {
	ctx = context.WithoutCancel(ctx) // a signal lets the batch finish
	path := inStepPath
	if a.config.Plain {
		path = plainPath
	}
	for stale := true; ; stale = false {
		err := a.attempt(ctx, transactions, path)
		if err == nil || postgres.Transient(err) || a.conn.IsClosed() || fault.IsClassified(err) || path == plainPath && !stale {
			return err
		}
		slog.Debug("starting the batch over", "cause", err)
		switch {
		case errors.Is(err, errUnusualSpelling) || errors.Is(err, errOvertaken) && stale:
		case a.node.Role == store.Main: // which never upserts
			path = plainPath
		default:
			path = min(path+1, plainPath)
		}
	}
}

// attempt leaves no trace if it fails.
func (a *applier) attempt(ctx context.Context, transactions []pipe.Transaction, path path) (err error) {
	undo := "ROLLBACK"
	if transactions[0].Continued {
		undo = "ROLLBACK TO piece; RELEASE piece"
		_, err = a.conn.Exec(ctx, "SAVEPOINT piece")
	} else {
		a.open, err = a.begin(ctx, transactions)
	}
	if err == nil {
		err = a.writeOrPark(ctx, transactions, path)
	}
	switch {
	case err != nil:
	case !transactions[len(transactions)-1].Unfinished:
		err = a.commit(ctx, transactions)
	case transactions[0].Continued:
		_, err = a.conn.Exec(ctx, "RELEASE piece")
	}
	if err != nil && !a.conn.IsClosed() {
		// The failure may be one that a slower path or a smaller batch cures, and those need a connection.
		if lost := a.undo(ctx, undo); postgres.Transient(lost) {
			return lost
		}
	}
	return err
}

func (a *applier) writeOrPark(ctx context.Context, transactions []pipe.Transaction, path path) error {
	if a.open.cause != "" {
		return a.park(ctx, transactions[0])
	}
	if a.fromWorkers() {
		if err := a.checkWorkers(ctx, transactions); err != nil {
			return err
		}
	}
	if err := a.checkPartitions(ctx, transactions); err != nil {
		return err
	}
	changes := a.open.changes(a.batch, transactions)
	if err := a.write(ctx, changes, path); err != nil || a.node.Role != store.Main {
		return err
	}
	return a.checkForeignKeys(ctx, changes, !transactions[0].Unfinished)
}

// undo closes the connection if it must, which undoes everything.
func (a *applier) undo(ctx context.Context, sql string) error {
	a.forgetTables() // they may have been described after a migration that is now undone
	err := a.conn.PgConn().Exec(ctx, sql).Close()
	if err != nil {
		a.disconnect()
	}
	return err
}
