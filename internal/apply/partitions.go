package apply

import (
	"context"
	"strings"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
)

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
		changes, err := a.routedHere(ctx, a.batch.changes[t.From:t.To])
		if err != nil {
			return err
		}
		for _, c := range changes {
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
