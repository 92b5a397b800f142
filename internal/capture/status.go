package capture

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pgoutput"
	"github.com/walpipe/walpipe/internal/postgres"
)

// statusSender is the only writer on a streaming connection. It runs by itself,
// so that a stalled reader of standard output does not look like a dead client.
type statusSender struct {
	*session
	socket   net.Conn
	received atomic.Uint64
	lastRead atomic.Int64
	reply    chan struct{}
	quit     context.CancelFunc
	running  sync.WaitGroup
}

func startStatusSender(s *session) *statusSender {
	ctx, quit := context.WithCancel(context.Background())
	sender := &statusSender{session: s, socket: s.conn.Conn(), reply: make(chan struct{}, 1), quit: quit}
	sender.lastRead.Store(time.Now().UnixNano())
	sender.running.Go(func() { sender.run(ctx) })
	return sender
}

func (s *statusSender) heard(position format.LSN, replyRequested bool) {
	s.received.Store(uint64(position))
	if replyRequested {
		select {
		case s.reply <- struct{}{}:
		default:
		}
	}
}

func (s *statusSender) run(ctx context.Context) {
	var probed time.Time
	for tick := time.Tick(min(time.Second, s.config.Heartbeat)); ; {
		select {
		case <-s.reply:
			s.send(false)
		case <-tick:
			stalled := time.Since(time.Unix(0, s.lastRead.Load())) > 2*time.Second
			if s.send(!stalled); !stalled || time.Since(probed) < 5*time.Second {
				continue
			}
			if probed = time.Now(); s.serverIsStopping(ctx) {
				_ = s.socket.Close() // it would wait for us to read
				return
			}
		case <-ctx.Done():
			s.send(false)
			return
		}
	}
}

func (s *statusSender) stop() {
	s.quit()
	s.running.Wait()
}

// send confirms what is safe and then reports a flush position of 0. A server that
// shuts down waits for the flush position to reach its own, unless that is 0.
func (s *statusSender) send(askForReply bool) {
	received := format.LSN(s.received.Load())
	var frames []byte
	if safe := s.safe(); safe > s.confirmed {
		frames, s.confirmed = appendStatus(frames, received, safe, false), safe
	}
	_ = s.socket.SetWriteDeadline(time.Now().Add(5 * time.Second))
	if _, err := s.socket.Write(appendStatus(frames, received, 0, askForReply)); err != nil {
		_ = s.socket.Close() // the reader reports it
	}
}

func appendStatus(dst []byte, write, flush format.LSN, askForReply bool) []byte {
	body := []byte{pglogrepl.StandbyStatusUpdateByteID}
	for _, field := range []uint64{uint64(write), uint64(flush), uint64(flush), uint64(time.Since(pgoutput.Epoch).Microseconds())} {
		body = binary.BigEndian.AppendUint64(body, field)
	}
	if body = append(body, 0); askForReply {
		body[len(body)-1] = 1
	}
	dst, _ = (&pgproto3.CopyData{Data: body}).Encode(dst) // fails only on size
	return dst
}

func (s *statusSender) serverIsStopping(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, s.catalog.source)
	if err == nil {
		postgres.Close(conn.PgConn())
	}
	return postgres.Code(err) == postgres.CannotConnectNow
}
