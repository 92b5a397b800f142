package relay

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/store"
)

var (
	//go:embed sql/claim.sql
	claimQuery string
	//go:embed sql/page.sql
	pageQuery string
)

// cursor is a place in the outbox: just after one change of the transaction at a position.
type cursor struct{ position, change int64 }

const afterAll = math.MaxInt64

type sender struct {
	// leap is set until a connection's first claim, on a plain database: no main would tell its old positions from new ones.
	leap     bool
	sent     cursor
	pageRows int
	layouts  map[int32]*layout
	clock    format.Clock
	header   format.Header
	stamp    format.Stamp
}

// rewind goes back to the oldest transaction that is still in the outbox.
func (r *relay) rewind() error {
	r.sent, r.layouts = cursor{}, nil
	return r.out.Abort()
}

// claim numbers the transactions that have committed, and returns the last position. Their ids
// commit out of order, so no high-water mark could do this.
func (r *relay) claim(ctx context.Context) (last int64, err error) {
	var waiting bool
	const look = "SELECT position, EXISTS (SELECT FROM walpipe.outbox_transaction WHERE position IS NULL) FROM walpipe.claim"
	if err := r.conn.QueryRow(ctx, look).Scan(&last, &waiting); err != nil || !waiting {
		return last, err
	}
	var queries pgx.Batch
	queries.Queue("SELECT FROM walpipe.claim FOR UPDATE") // against a second relay
	queries.Queue(claimQuery, rand.Text()[:13], r.leap)
	queries.Queue("SELECT position FROM walpipe.claim").QueryRow(func(row pgx.Row) error { return row.Scan(&last) })
	err = r.conn.SendBatch(ctx, &queries).Close()
	r.leap = false
	return last, err
}

// A page is read whole before it is written, so that a blocked reader holds no snapshot that would keep the database from vacuuming.
const (
	pageBytes              = 4 << 20
	firstPage, largestPage = 100, 10_000
)

func (r *relay) send(ctx context.Context, upTo int64) error {
	for r.pageRows = max(r.pageRows, firstPage); ; {
		more, err := r.readPage(ctx, upTo)
		if errors.Is(err, errUnknownLayout) {
			err = r.loadLayouts(ctx)
		} else if err == nil && !more {
			r.sent = cursor{upTo, afterAll}
			return r.out.Abort() // if a receipt has deleted the rest of a transaction
		}
		if err := cmp.Or(err, r.out.Flush()); err != nil {
			return err
		}
	}
}

// change is a row of the page.
type change struct {
	cursor
	last             bool
	batch, prevBatch pgtype.DriverBytes
	migration        int32
	prev, seen       int64
	at               time.Time
	layout           int32
	action           byte
	old, new         pgtype.DriverBytes
}

func (r *relay) readPage(ctx context.Context, upTo int64) (more bool, err error) {
	rows, _ := r.conn.Query(ctx, pageQuery, r.sent.position, r.sent.change, upTo, r.pageRows)
	defer rows.Close()
	var c change
	count, fields := 0, []any{&c.position, &c.prev, &c.change, &c.last, &c.batch, &c.prevBatch, &c.seen, &c.migration, &c.at, &c.layout, &c.action, &c.old, &c.new}
	for ; rows.Next(); count++ {
		if len(r.out.Buffer) > pageBytes {
			r.pageRows = count
			return true, nil
		}
		if err := rows.Scan(fields...); err != nil {
			return false, err
		}
		if err := r.write(&c); err != nil {
			return false, err
		}
	}
	if more = count == r.pageRows; more && len(r.out.Buffer) < pageBytes/2 {
		r.pageRows = min(2*r.pageRows, largestPage)
	}
	return more, rows.Err()
}

func (r *relay) write(c *change) error {
	layout := r.layouts[c.layout]
	if layout == nil && format.Action(c.action) != format.Message {
		return errUnknownLayout
	}
	if c.position != r.sent.position {
		if r.out.InTransaction() { // its receipt has come meanwhile
			r.out.Buffer = format.AppendControl(r.out.Buffer, format.Control{Event: format.Abort})
		}
		r.stamp = format.Stamp{Origin: r.node.Origin(), Prev: format.LSN(c.prev), Position: format.LSN(c.position)}
		if r.node.Role == store.Worker {
			r.stamp.Batch, r.stamp.PrevBatch, r.stamp.Seen = string(c.batch), string(c.prevBatch), format.LSN(c.seen)
			r.stamp.Migration = uint32(c.migration)
		}
		r.header.Timestamp = r.clock.Timestamp(c.at)
		r.out.Buffer = format.AppendBegin(r.out.Buffer, &r.header, &r.stamp)
		r.out.Began()
	}
	if layout == nil {
		r.out.Buffer = format.AppendMessage(r.out.Buffer, &format.Header{}, nil, true, string(c.old), c.new)
	} else {
		r.out.Buffer = layout.append(r.out.Buffer, format.Action(c.action), c.old, c.new)
	}
	r.out.CountRow()
	if r.sent = c.cursor; c.last {
		r.out.Buffer = format.AppendCommit(r.out.Buffer, &r.header, r.stamp.Position)
		r.out.Ended(&r.stamp, r.header.Timestamp)
	}
	return nil
}
