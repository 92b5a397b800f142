package apply

import (
	"context"
	"io"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/postgres"
)

// copyIn inserts count rows by COPY, encoding each as the server is ready for it.
func (w *writer) copyIn(ctx context.Context, t *table, columns []slot, count int, row func(int) []value) error {
	if err := w.flush(ctx); err != nil {
		return err
	}
	rows := &copyReader{batch: w.batch, columns: columns, count: count, row: row}
	_, err := w.conn.PgConn().CopyFrom(ctx, rows, "COPY "+t.quoted+columnList(columns)+" FROM STDIN")
	return err
}

type copyReader struct {
	batch       *batch
	columns     []slot
	row         func(int) []value
	next, count int
	buffer      []byte
	unread      []byte
}

func (r *copyReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		for r.buffer = r.buffer[:0]; len(r.buffer) < len(p)*7/8 && r.next < r.count; r.next++ {
			r.buffer = r.appendRow(r.buffer, r.row(r.next))
		}
		if r.unread = r.buffer; len(r.unread) == 0 {
			return 0, io.EOF
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *copyReader) appendRow(dst []byte, values []value) []byte {
	for i := range r.columns {
		column, v := r.columns[i].column, values[r.columns[i].value]
		switch {
		case v.kind == format.Null:
			dst = append(dst, postgres.CopyNull...)
		case v.escaped || column.TypeOID == pgtype.ByteaOID:
			dst = postgres.AppendCopyText(dst, r.batch.input(column, v))
		default:
			dst = append(dst, r.batch.input(column, v)...)
		}
		dst = append(dst, '\t')
	}
	dst[len(dst)-1] = '\n'
	return dst
}
