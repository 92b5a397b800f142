package apply

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/store"
)

const notAWorker = "its lines do not come from a worker's outbox"

// batchKey names a claim of a worker's outbox.
type batchKey struct{ origin, batch string }

// workers is what main knows of the workers in one of its transactions.
type workers struct {
	// taken is how far each batch has been applied or parked, and advanced lists those that this transaction moves.
	taken    map[batchKey]format.LSN
	advanced map[batchKey]bool
	states   map[string]*workerState
	reports  []report
}

// report is a worker's word about itself, and the SQL that stores it.
type report struct{ sql, origin, content string }

type workerState struct {
	lastParked, forgotten format.LSN
	// gap and fork are set if this transaction finds one.
	gap, fork string
	receipt   *store.Receipt
}

// fromWorkers reports whether stamped lines are workers'. On main, lines without a stamp are an operator's.
func (a *applier) fromWorkers() bool { return a.node.Role == store.Main && !a.config.NoPosition }

// loadWorkers queues what judgeWorker needs.
func loadWorkers(queries *pgx.Batch, origins []string, transactions []pipe.Transaction) *workers {
	ws := &workers{taken: map[batchKey]format.LSN{}, advanced: map[batchKey]bool{}, states: map[string]*workerState{}}
	var owners, batches []string
	for i := range transactions {
		stamp := &transactions[i].Stamp
		for _, key := range [...]batchKey{{stamp.Origin, stamp.Batch}, {stamp.Origin, stamp.PrevBatch}} {
			if _, listed := ws.taken[key]; !listed {
				ws.taken[key], owners, batches = 0, append(owners, key.origin), append(batches, key.batch)
			}
		}
	}
	queries.Queue("SELECT origin, batch, position FROM unnest($1::text[], $2::text[]) k (origin, batch) JOIN walpipe.taken USING (origin, batch)", owners, batches).
		Query(func(rows pgx.Rows) error {
			var key batchKey
			var position format.LSN
			_, err := pgx.ForEachRow(rows, []any{&key.origin, &key.batch, &position}, func() error { ws.taken[key] = position; return nil })
			return err
		})
	queries.Queue(`SELECT origin, coalesce(last_parked, 0), coalesce(forgotten, 0) FROM unnest($1::text[]) origin LEFT JOIN walpipe.worker USING (origin)`, origins).
		Query(func(rows pgx.Rows) error {
			var origin string
			var state workerState
			_, err := pgx.ForEachRow(rows, []any{&origin, &state.lastParked, &state.forgotten}, func() error { ws.states[origin] = new(state); return nil })
			return err
		})
	return ws
}

// judgeWorker is the position rule for a worker, whose batches' random names show a fork that numbers alone would hide.
// Nothing here stops main: what it does not take stays in the worker's outbox, and comes again.
func (a *applier) judgeWorker(tx *targetTransaction, stamp format.Stamp) verdict {
	ws, key := tx.workers, batchKey{stamp.Origin, stamp.Batch}
	state, held := ws.states[stamp.Origin], tx.ledger[stamp.Origin]
	cause := a.doomed[doomedKey{key, stamp.Position}]
	switch {
	case stamp.Batch == "" || stamp.Prev != stamp.Position-1 || stamp.Position > math.MaxInt64:
		state.gap = notAWorker
		return suspended
	case stamp.Position <= max(ws.taken[key], state.forgotten):
		return alreadyHeld
	case stamp.Prev == held.Position && stamp.PrevBatch == held.Batch:
		tx.advance(&stamp)
	case stamp.Prev == 0 || stamp.Prev <= ws.taken[batchKey{stamp.Origin, stamp.PrevBatch}]:
		state.fork = "a copy of this worker, or an earlier life of it, has sent other transactions at the same positions"
		cause = "fork: " + state.fork
	default:
		state.gap = cmp.Or(state.gap, fmt.Sprintf("gap: main is at %s, the input resumes at %s", held.Position, stamp.Prev))
		return suspended
	}
	state.gap, ws.taken[key], ws.advanced[key] = "", stamp.Position, true
	state.receipt = &store.Receipt{Origin: stamp.Origin, Position: int64(stamp.Position), Batch: stamp.Batch, Parked: cause}
	if cause != "" {
		state.lastParked, tx.cause = max(state.lastParked, stamp.Position), cause
		return park
	}
	return take
}

// logSuspensions speaks once for each, until the worker moves again.
func (a *applier) logSuspensions(ws *workers) {
	for origin, state := range ws.states {
		if state.gap == "" && state.receipt != nil {
			delete(a.suspensions, origin)
		} else if state.gap != "" && a.suspensions[origin] == "" {
			a.suspensions[origin] = state.gap
			slog.Warn("not taking an origin's transactions for now; a worker keeps them, and sends them again", "origin", origin, "cause", state.gap)
		}
	}
}

func nodeOf(origin string) string {
	name, _, _ := strings.Cut(origin, "@")
	return name
}
