package apply

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/health"
	"github.com/walpipe/walpipe/internal/parked"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/store"
)

func (a *applier) commit(ctx context.Context, transactions []pipe.Transaction) error {
	tx := a.open
	var queries pgx.Batch
	for _, origin := range tx.moved {
		var committed time.Time
		// Lanes come mixed, so the batch's last time has to do for each.
		if stamp := tx.ledger[origin]; origin == a.newest.Origin && stamp.Position == a.newest.Position || stamp.Split {
			committed = a.newestAt
		}
		store.SavePosition(&queries, tx.ledger[origin], committed)
	}
	for _, stamp := range tx.opened {
		store.StartPosition(&queries, stamp)
	}
	if tx.workers != nil {
		tx.workers.save(&queries)
	}
	if id := a.config.Unpark; id != 0 {
		if err := parked.Applied(ctx, a.conn, id); err != nil {
			return err
		}
	}
	unpositioned := a.config.NoPosition || slices.ContainsFunc(transactions, func(t pipe.Transaction) bool { return t.Stamp.Origin == "" })
	flushed := unpositioned || !a.backlog && len(tx.moved) > 0
	if !flushed {
		queries.Queue("SET LOCAL synchronous_commit = off")
	}
	queries.Queue("COMMIT")
	if err := a.conn.SendBatch(ctx, &queries).Close(); err != nil {
		if unpositioned && a.conn.IsClosed() { // trying again could apply them twice
			return fault.Fixf("see whether the target has them, then replay what it lacks",
				"the connection was lost while committing the lines from %s on, which have no position to tell the outcome by: %v", transactions[0].At, err)
		}
		return err
	}
	if maps.Copy(a.unflushed, tx.ledger); flushed && (len(tx.moved) > 0 || a.config.NoPosition) {
		maps.Copy(a.committed, a.unflushed)
		clear(a.unflushed)
		a.lastFlush = time.Now()
	}
	if tx.workers != nil {
		a.logSuspensions(tx.workers)
	}
	if stamp := transactions[0].Stamp; tx.cause != "" {
		slog.Warn("parked a transaction", "id", tx.parked, "node", nodeOf(stamp.Origin), "cause", tx.cause, "hint", "`schemactl parked list` shows them")
		delete(a.doomed, doomedKey{batchKey{stamp.Origin, stamp.Batch}, stamp.Position})
		a.parkedSince = true
		health.Parked.Inc()
	}
	for _, stamp := range tx.started {
		pipe.LogStart(stamp)
	}
	for i, v := range tx.verdicts {
		if a.tally.Count(v != alreadyHeld && v != suspended); v == skipOnPurpose {
			slog.Warn("left out a transaction, as --skip says", "origin", transactions[i].Stamp.Origin, "position", transactions[i].Stamp.Position.String())
		}
	}
	return nil
}
