package pipe

import (
	"log/slog"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/health"
)

// Tally counts a sink's transactions, and says how many it skipped.
type Tally struct {
	taken, skipped, unreported int
}

// Count notes a transaction that was taken, or skipped as already held.
func (t *Tally) Count(taken bool) {
	if !taken {
		health.Skipped.Inc()
		t.skipped++
		t.unreported++
		return
	}
	if t.taken++; t.unreported > 0 {
		slog.Info("skipped transactions that were already held", "skipped", t.unreported)
		t.unreported = 0
	}
}

// Log sums up the run.
func (t *Tally) Log() {
	if t.taken+t.skipped > 0 {
		slog.Info("ended", "transactions", t.taken, "skipped", t.skipped)
	}
}

// LogStart says that a sink that knew nothing of an origin starts with what came.
func LogStart(first format.Stamp) {
	slog.Info("starting a new origin with the first transaction that came", "origin", first.Origin,
		"position", first.Position.String(), "snapshot", first.Snapshot)
}

// count tells the metrics of one write or one batch.
func count(transactions, rows, bytes int, committed []byte) {
	health.Transactions.Add(transactions)
	health.Rows.Add(rows)
	health.Bytes.Add(bytes)
	if health.BatchRows.Update(float64(rows)); transactions > 0 {
		health.Passed(format.ParseTimestamp(committed))
	}
}
