package apply

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
)

var errUnusualSpelling = errors.New("a value is spelled in a way that only the server can read")

// copyIn inserts count rows by COPY, encoding each as the server is ready for it.
func (w *writer) copyIn(ctx context.Context, t *table, columns []slot, count int, row func(int) []value) error {
	if err := w.flush(ctx); err != nil {
		return err
	}
	rows := &copyReader{batch: w.batch, columns: columns, count: count, row: row, buffer: w.copyBuffer}
	defer func() { w.copyBuffer = pipe.Shorten(rows.buffer, 0) }()
	sql := "COPY " + t.quoted + columnList(columns) + " FROM STDIN"
	if !w.textOnly[t.name] && !slices.ContainsFunc(columns, func(v slot) bool { return v.binary == nil }) {
		rows.binary, rows.unread, sql = true, []byte(postgres.BinaryCopyHeader), sql+" (FORMAT binary)"
	}
	_, err := w.conn.PgConn().CopyFrom(ctx, rows, sql)
	if rows.unusual {
		w.textOnly[t.name] = true
		return errUnusualSpelling
	}
	return err
}

type copyReader struct {
	batch           *batch
	columns         []slot
	row             func(int) []value
	next, count     int
	binary, unusual bool
	buffer, unread  []byte
}

func (r *copyReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		for r.buffer = r.buffer[:0]; len(r.buffer) < len(p)*7/8 && r.next < r.count; r.next++ {
			if !r.binary {
				r.buffer = r.appendText(r.buffer, r.row(r.next))
			} else if r.buffer = r.appendBinary(r.buffer, r.row(r.next)); r.unusual {
				return 0, errUnusualSpelling
			}
		}
		if r.unread = r.buffer; len(r.unread) == 0 {
			return 0, io.EOF
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *copyReader) appendText(dst []byte, values []value) []byte {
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

func (r *copyReader) appendBinary(dst []byte, values []value) []byte {
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(r.columns)))
	for i := range r.columns {
		ok := true
		if v := values[r.columns[i].value]; v.kind == format.Null {
			dst = append(dst, binaryNull...)
		} else {
			dst, ok = r.columns[i].binary.appendField(dst, r.batch.text[v.start:v.end])
		}
		r.unusual = r.unusual || !ok
	}
	return dst
}
