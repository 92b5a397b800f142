package apply

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/store"
)

// noteRewritten lets natspub keep those tables' lanes behind the receipt. One that ran ahead would pass over a later change to a key that is still pending.
func (ws *workers) noteRewritten(b *batch, transactions []pipe.Transaction, verdicts []verdict) {
	for i, t := range transactions {
		for j := t.From; j < t.To && verdicts[i] == take && t.Stamp.Origin != ""; j++ {
			if s := b.changes[j].shape; s.action == format.Update || s.action == format.Delete {
				if receipt := ws.states[t.Stamp.Origin].receipt; !slices.Contains(receipt.Rewritten, format.TableName(s.name)) {
					receipt.Rewritten = append(receipt.Rewritten, format.TableName(s.name))
				}
			}
		}
	}
}

// answer sends the receipts, ahead of the rows that they are for.
func (ws *workers) answer(ctx context.Context, conn *pgx.Conn) error {
	var queries pgx.Batch
	for _, state := range ws.states {
		if state.receipt != nil {
			store.QueueCommand(&queries, *state.receipt)
		}
	}
	if queries.Len() == 0 {
		return nil
	}
	return conn.SendBatch(ctx, &queries).Close()
}

// save queues the statements that record what was taken.
func (ws *workers) save(queries *pgx.Batch) {
	var origins, batches []string
	var positions []int64
	for key := range ws.advanced {
		origins, batches, positions = append(origins, key.origin), append(batches, key.batch), append(positions, int64(ws.taken[key]))
	}
	queries.Queue(`INSERT INTO walpipe.taken (origin, batch, position) SELECT * FROM unnest($1::text[], $2::text[], $3::int8[])
		ON CONFLICT (origin, batch) DO UPDATE SET position = excluded.position`, origins, batches, positions)
	for origin, state := range ws.states {
		queries.Queue(`INSERT INTO walpipe.worker AS w (origin, gap, fork, last_parked) VALUES ($1, nullif($2, ''), nullif($3, ''), $4)
			ON CONFLICT (origin) DO UPDATE SET heard_at = excluded.heard_at, retired = false, last_parked = excluded.last_parked, fork = coalesce(excluded.fork, w.fork),
			gap = CASE WHEN $5 THEN excluded.gap ELSE coalesce(excluded.gap, w.gap) END`, origin, state.gap, state.fork, int64(state.lastParked), state.receipt != nil)
	}
	for _, r := range ws.reports {
		queries.Queue(r.sql, r.origin, r.content)
	}
}
