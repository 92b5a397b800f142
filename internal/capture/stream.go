package capture

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

// stream follows the slot over the replication protocol.
func (s *session) stream(ctx context.Context) error {
	if err := s.startStreaming(ctx); err != nil {
		return err
	}
	s.status = startStatusSender(s)
	reader := gulper{session: s, ctx: ctx}
	s.conn.read = reader.read
	defer context.AfterFunc(ctx, func() { _ = s.conn.Conn().SetReadDeadline(time.Now()) })()
	for {
		// The context is watched above, once, and not for every message.
		message, err := s.conn.ReceiveMessage(context.Background())
		if reader.writeErr != nil {
			return reader.writeErr
		} else if err != nil {
			return err
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			err = s.handleFrame(ctx, message.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = fmt.Errorf("the server is shutting down: %w", io.EOF)
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) startStreaming(ctx context.Context) error {
	from := s.lines.reached()
	err := pglogrepl.StartReplication(ctx, s.conn.PgConn, postgres.Ident(s.slot), pglogrepl.LSN(from), pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "messages 'true'", "publication_names " + postgres.Literal(publication.Option(s.publications))},
	})
	if err != nil {
		return fmt.Errorf("read slot %s: %w", s.slot, err)
	}
	// The server moves a start that lies behind the slot forward without a word. Now that the slot is ours, look.
	return s.catalog.use(ctx, func(conn *pgx.Conn) error {
		slot, err := publication.FindSlot(ctx, conn, s.slot)
		if err == nil && slot != nil && slot.Confirmed > from {
			return fault.Restart(fmt.Errorf("another reader has advanced slot %s from %s to %s", s.slot, from, slot.Confirmed))
		}
		slog.Info("following", "slot", s.slot, "position", from.String())
		return err
	})
}

func (s *session) handleFrame(ctx context.Context, frame []byte) error {
	switch {
	case len(frame) > 0 && frame[0] == pglogrepl.XLogDataByteID:
		data, err := pglogrepl.ParseXLogData(frame[1:])
		if err != nil {
			return err
		}
		return s.lines.translate(ctx, format.LSN(data.WALStart), data.WALData)
	case len(frame) > 0 && frame[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(frame[1:])
		if err != nil {
			return err
		}
		s.status.heard(format.LSN(keepalive.ServerWALEnd), keepalive.ReplyRequested)
		return s.lines.passed(format.LSN(keepalive.ServerWALEnd))
	}
	return unexpected("replication message", len(frame))
}

// gulper writes out what has been translated before it waits for the server. The
// server sends each message by itself, and a reader that wakes for each one slows
// both sides, so while messages keep coming it lets them gather.
type gulper struct {
	*session
	ctx      context.Context
	busy     bool
	writeErr error
}

func (g *gulper) read(socket io.Reader, p []byte) (int, error) {
	const gulp, pause, atOnce = 64 << 10, time.Millisecond, 100 * time.Microsecond
	if g.writeErr = g.out.Flush(); g.writeErr != nil {
		return 0, g.writeErr
	}
	if g.busy && !g.out.InTransaction() {
		time.Sleep(pause)
	}
	started := time.Now()
	_ = g.conn.Conn().SetReadDeadline(started.Add(silenceLimit))
	if err := g.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := socket.Read(p)
	g.status.lastRead.Store(time.Now().UnixNano())
	g.busy = n < gulp && time.Since(started) < atOnce
	return n, err
}
