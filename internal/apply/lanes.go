package apply

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
)

// relatedOrigins lists the positions that judging the transactions needs, beyond their own.
func relatedOrigins(origins []string, transactions []pipe.Transaction) []string {
	related := map[string]bool{}
	for _, origin := range origins {
		if _, lane := format.SplitOrigin(origin); lane != format.DefaultLane {
			related[format.LaneOrigin(origin, format.EveryLane)] = true
		}
	}
	for i := range transactions {
		for _, w := range transactions[i].Stamp.Waits() {
			related[w.Origin], related[format.LaneOrigin(w.Origin, format.EveryLane)] = true, true
		}
	}
	return slices.Collect(maps.Keys(related))
}

// checkOrder keeps a transaction behind the other lanes that this database follows. It reports whether one of those has had its rows.
func (a *applier) checkOrder(ledger format.Ledger, stamp *format.Stamp) (carried bool, err error) {
	for _, w := range stamp.Waits() {
		held, followed := ledger.Of(w.Origin)
		if followed && held.Position < w.Position {
			return false, fault.RestartAfter(fmt.Errorf("position %s of %s must wait until %s is at %s, and that is at %s", stamp.Position, stamp.Origin, w.Origin, w.Position, held.Position),
				"apply that lane's lines, and then these again")
		}
		carried = carried || followed && w.Position == stamp.Position
	}
	if strings.HasSuffix(stamp.In, format.DefaultLane) { // another pgapply may have run a migration
		a.forgetTables()
	}
	return carried, nil
}

type partitioning struct {
	table pattern.Name
	by    string
}

// checkPartitions refuses a table on which rows of two partitions could collide, since they are applied in either order.
func (a *applier) checkPartitions(ctx context.Context, transactions []pipe.Transaction) error {
	for i := range transactions {
		t := &transactions[i]
		if t.Stamp.By == "" || a.open.verdicts[i] != take {
			continue
		}
		for _, c := range a.batch.changes[t.From:t.To] {
			if p := (partitioning{c.shape.name, t.Stamp.By}); !a.partitionsFit[p] {
				if err := a.checkUniqueIndexes(ctx, p); err != nil {
					return err
				}
				a.partitionsFit[p] = true
			}
		}
	}
	return nil
}

func (a *applier) checkUniqueIndexes(ctx context.Context, p partitioning) error {
	var index *string
	err := a.conn.QueryRow(ctx, `SELECT min(indexrelid::regclass::text) FROM pg_index WHERE indrelid = to_regclass($1) AND (indisunique OR indisexclusion)
		AND NOT array(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])) @> $2::text[]`,
		postgres.Table(p.table), strings.Split(p.by, ",")).Scan(&index)
	if err != nil || index == nil {
		return err
	}
	return fault.Fixf("drop that index on this database, as the source enforces it; if it is the primary key, see docs/scaling.md, Partitions",
		"%s is partitioned by %s, which the unique index %s lacks, so the order between partitions would matter", p.table, p.by, *index)
}
