package apply

import (
	"context"
	"maps"
	"unsafe"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// NewLines implements pipe.Sink.
func (a *applier) NewLines() *batch {
	// Memory counts only once it is touched, and growing would leave copies behind.
	room := min(a.config.BatchBytes, 16<<20) * 9 / 8
	return &batch{shapes: &a.shapes, text: make([]byte, 0, room), values: make([]value, 0, room/int(unsafe.Sizeof(value{})))}
}

// Holds implements pipe.Sink.
func (a *applier) Holds(ctx context.Context, _ string) (pipe.Report, error) {
	var held format.Ledger
	err := fault.Retry(ctx, postgres.Transient, func() (err error) {
		if err = a.connect(ctx); err != nil || a.config.NoPosition {
			return err
		}
		a.forgetTables() // the source asks when it takes over lanes, in which another pgapply may have passed a migration
		if held, err = store.Positions(ctx, a.conn); err == nil && len(held) > 0 {
			maps.Copy(a.unflushed, held) // an applier that was killed may have left them so
		}
		return err
	})
	return pipe.Report{Held: pipe.Stamps(held), Ordered: !a.config.NoPosition, Database: a.identity}, err
}

// Tick implements pipe.Sink. It flushes the commits that a backlog left unflushed, and does main's housekeeping.
func (a *applier) Tick(ctx context.Context) (pipe.Report, error) {
	if len(a.unflushed) == 0 && !a.fromWorkers() || !a.conn.IsClosed() && a.conn.PgConn().TxStatus() != 'I' {
		return pipe.Report{}, nil
	}
	if err := fault.Retry(ctx, postgres.Transient, func() (err error) {
		if err = a.connect(ctx); err == nil && len(a.unflushed) > 0 {
			err = store.Flush(context.WithoutCancel(ctx), a.conn)
		}
		if err == nil && a.fromWorkers() && ctx.Err() == nil {
			err = a.keepHouse(ctx)
		}
		return err
	}); err != nil {
		return pipe.Report{}, err
	}
	defer clear(a.unflushed)
	return reportOf(a.unflushed), nil
}

// reportOf is for positions that are flushed.
func reportOf(ledger format.Ledger) pipe.Report {
	stamps := pipe.Stamps(ledger)
	return pipe.Report{Held: stamps, Safe: stamps}
}
