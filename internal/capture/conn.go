package capture

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

// silenceLimit is how long a server that was asked for a reply may say nothing.
const silenceLimit = 90 * time.Second

// replicationConn is a connection that runs both replication commands and simple SQL, and reads in gulps.
type replicationConn struct {
	*pgconn.PgConn
	socket io.Reader
	// read, if set, stands between the buffer and the socket.
	read func(socket io.Reader, p []byte) (int, error)
	// skipped is set once the server has passed over changes for want of a publication.
	skipped error
}

func dialReplication(ctx context.Context, source *pgx.ConnConfig) (_ *replicationConn, err error) {
	conn, config := &replicationConn{}, source.Config.Copy()
	config.BuildFrontend = func(socket io.Reader, w io.Writer) *pgproto3.Frontend {
		conn.socket = socket
		return pgproto3.NewFrontend(bufio.NewReaderSize(conn, 256<<10), w)
	}
	// Without a cancel request, a slot whose creation was waiting would appear after we have gone.
	config.BuildContextWatcherHandler = func(c *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: c, DeadlineDelay: time.Second}
	}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.Routine == "LoadPublications" { // an error before PostgreSQL 18
			conn.skipped = publication.Explain(&pgconn.PgError{Severity: "ERROR", Code: postgres.UndefinedObject, Message: notice.Message})
		}
	}
	if conn.PgConn, err = postgres.ConnectReplication(ctx, config); err != nil {
		return nil, err
	}
	// This bounds how long the slot stays busy after a cut.
	if err := conn.exec(ctx, "SET wal_sender_timeout = '30s'"); err != nil {
		postgres.Close(conn.PgConn)
		return nil, err
	}
	return conn, nil
}

// Read is for the connection's own buffer.
func (c *replicationConn) Read(p []byte) (int, error) {
	if c.read != nil {
		return c.read(c.socket, p)
	}
	return c.socket.Read(p)
}

func (c *replicationConn) exec(ctx context.Context, sql string) error {
	return c.Exec(ctx, sql).Close()
}

// value returns the one value that the last statement of sql selects, or nil for NULL.
func (c *replicationConn) value(ctx context.Context, sql string) ([]byte, error) {
	results, err := c.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, err
	}
	return results[len(results)-1].Rows[0][0], nil
}

// copyOut passes each row of a COPY to handle. A row is valid only during the call.
func (c *replicationConn) copyOut(ctx context.Context, sql string, handle func(row []byte) error) error {
	if _, err := c.CopyTo(ctx, rowWriter(handle), sql); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return err
	}
	return nil
}

type rowWriter func(row []byte) error

func (w rowWriter) Write(row []byte) (int, error) { return len(row), w(row) }

// hangUp waits briefly for the server to end, so that it has taken the last status and let go of the slot.
func (c *replicationConn) hangUp() {
	if c.IsClosed() {
		return
	}
	socket := c.Conn()
	_ = socket.SetDeadline(time.Now().Add(3 * time.Second))
	if goodbye, err := (&pgproto3.Terminate{}).Encode(nil); err == nil {
		_, _ = socket.Write(goodbye)
		_, _ = io.Copy(io.Discard, socket)
	}
	_ = socket.Close()
}

func unexpected(what string, size int) error {
	return fmt.Errorf("the server sent a malformed %s of %d bytes", what, size)
}
