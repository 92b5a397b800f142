package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/store"
)

// targetTransaction is what a transaction on the target will have done once it commits.
type targetTransaction struct {
	// verdicts has one entry for each source transaction.
	verdicts []verdict
	ledger   format.Ledger
	moved    []string
	started  []format.Stamp
	// opened are the starts of new lanes, which their own appliers may have passed by now.
	opened []format.Stamp

	// On main: cause and parked are set if the transaction is being parked.
	workers *workers
	orphans map[uint32]*suspects
	cause   string
	parked  int64
}

type verdict byte

const (
	take verdict = iota
	alreadyHeld
	skipOnPurpose
	// carried has had its rows applied as part of another lane.
	carried
	// On main, a worker's transaction may also be stored for a person, or left for the worker to send again.
	park
	suspended
)

// begin judges the transactions by the positions that are stored now, under a lock, so
// neither a second applier nor a commit whose answer was lost can make one apply twice.
func (a *applier) begin(ctx context.Context, transactions []pipe.Transaction) (*targetTransaction, error) {
	tx := &targetTransaction{ledger: format.Ledger{}, verdicts: make([]verdict, len(transactions))}
	var origins []string
	for i := range transactions {
		if origin := transactions[i].Stamp.Origin; origin != "" && !slices.Contains(origins, origin) {
			origins = append(origins, origin)
		}
	}
	var queries pgx.Batch
	if queries.Queue("BEGIN"); len(origins) > 0 && !a.config.NoPosition {
		store.LockPositions(&queries, origins, relatedOrigins(origins, transactions), tx.ledger)
	}
	if a.fromWorkers() {
		tx.workers = loadWorkers(&queries, origins, transactions)
	}
	// Where applications write too, giving way first keeps them from being a deadlock's victim.
	if a.node.Role != store.Plain && !transactions[0].Unfinished {
		queries.Queue("SET LOCAL lock_timeout = '300ms'")
	}
	stop := a.evictFrozen(ctx)
	err := a.conn.SendBatch(ctx, &queries).Close()
	if stop(); err != nil {
		return nil, err
	}
	for i := range transactions {
		if tx.verdicts[i], err = a.judge(tx, &transactions[i].Stamp); err != nil {
			return nil, fmt.Errorf("%w (%s)", err, transactions[i].At)
		}
	}
	switch {
	case tx.workers == nil:
		return tx, nil
	case tx.cause != "" && len(transactions) > 1:
		return nil, errNotAlone
	}
	tx.workers.noteRewritten(a.batch, transactions, tx.verdicts)
	return tx, tx.workers.answer(ctx, a.conn)
}

func (a *applier) judge(tx *targetTransaction, stamp *format.Stamp) (v verdict, err error) {
	if err := a.checkFromMain(stamp.Origin); err != nil || stamp.Origin == "" {
		return take, err
	}
	switch {
	case tx.workers != nil:
		return a.judgeWorker(tx, *stamp), nil
	case a.config.NoPosition:
		tx.ledger[stamp.Origin] = *stamp
	default:
		v, err = a.judgePosition(tx, stamp)
	}
	if v == take && len(a.config.Skip) > 0 && slices.Contains(a.config.Skip, skipName(*stamp)) {
		return skipOnPurpose, err
	}
	return v, err
}

func (a *applier) judgePosition(tx *targetTransaction, stamp *format.Stamp) (verdict, error) {
	held, known := tx.ledger.Of(stamp.Origin)
	if until := a.config.UntilPosition; until != 0 && held.Position > until {
		return 0, fault.Fixf("replay into a copy from before that position", "the target is at %s, which is past --until", held.Position)
	}
	if strings.HasSuffix(stamp.In, format.DefaultLane) { // in which another pgapply may have run a migration
		a.forgetTables()
	}
	if !known {
		tx.started = append(tx.started, *stamp)
	} else if taken, err := stamp.Follows(held); !taken && stamp.In != "" && held.Position == stamp.Position {
		return carried, err
	} else if !taken {
		return alreadyHeld, err
	}
	// Where a worker starts a lane says nothing of a filter.
	if held.Filter != stamp.Filter && tx.ledger[stamp.Origin].Position != 0 && !a.config.AcceptFilter {
		return 0, fault.Fixf("put natssub's --table, --exclude and --alone back; or give the tables that it now lets through "+
			"their missing rows, and run once with --accept-filter", "the table filter on %s has changed since %s", stamp.Origin, held.Position)
	}
	if stamp.HasWaits() {
		if err := tx.joinLanes(stamp, a.config.AcceptFilter); err != nil {
			return 0, err
		}
	}
	stamp.Layout = cmp.Or(stamp.Layout, held.Layout)
	tx.advance(stamp)
	return take, nil
}

func (tx *targetTransaction) advance(stamp *format.Stamp) {
	if tx.ledger[stamp.Origin] = *stamp; !slices.Contains(tx.moved, stamp.Origin) {
		tx.moved = append(tx.moved, stamp.Origin)
	}
}

// changes lists the changes of the transactions that are to be taken.
func (tx *targetTransaction) changes(b *batch, transactions []pipe.Transaction) []change {
	if !slices.ContainsFunc(tx.verdicts, func(v verdict) bool { return v != take }) {
		return b.changes[transactions[0].From:transactions[len(transactions)-1].To]
	}
	var changes []change
	for i, t := range transactions {
		if tx.verdicts[i] == take {
			changes = append(changes, b.changes[t.From:t.To]...)
		}
	}
	return changes
}
