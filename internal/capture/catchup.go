package capture

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

const (
	// smallBacklog is read faster by simply streaming it.
	smallBacklog = 4 << 20
	// stallLimit is how long a blocked reader may keep a step's snapshot and temporary file on the server.
	stallLimit = time.Minute
)

var errTooLarge = errors.New("a transaction may be too large for the server's temporary file")

// catchUp reads a backlog through the SQL decoding functions, which send in bulk where the
// replication protocol makes a system call for each message. They consume what they
// return, so they are given a temporary copy of the slot. Whatever stops them, streaming takes over.
func (s *session) catchUp(ctx context.Context) error {
	if s.config.CatchUp == "never" {
		return nil
	}
	end, err := s.backlogEnd(ctx)
	if err != nil || !s.worthAStep(end) {
		return err
	}
	conn, err := dialReplication(ctx, s.catalog.source)
	if err == nil {
		defer conn.hangUp()
		err = (&stepper{session: s, copy: conn, copyName: publication.TemporaryName(conn.PID())}).run(ctx, end)
	}
	if err == nil || errors.Is(err, errReached) || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}
	slog.Info("reading the rest of the backlog over the replication protocol", "cause", err)
	s.lines.open = 0
	return s.out.Abort()
}

func (s *session) backlogEnd(ctx context.Context) (end format.LSN, err error) {
	if s.config.Until.Now {
		return s.lines.until, nil
	}
	err = s.catalog.use(ctx, func(conn *pgx.Conn) error {
		end, err = decodableEnd(ctx, conn)
		return err
	})
	if s.lines.until != 0 {
		end = min(end, s.lines.until)
	}
	return end, err
}

func (s *session) worthAStep(end format.LSN) bool {
	return end > s.lines.reached()+smallBacklog || end > s.lines.reached() && s.config.CatchUp == "always"
}

// stepper decodes one range of WAL after another.
type stepper struct {
	*session
	copy     *replicationConn
	copyName string
}

func (s *stepper) run(ctx context.Context, end format.LSN) error {
	slog.Info("catching up", "slot", s.slot, "position", s.lines.reached().String(), "behind_mib", uint64(end-s.lines.reached())>>20)
	if err := s.copySlot(ctx); err != nil {
		return err
	}
	largest := format.LSN(s.config.CatchUpMiB) << 20
	for last := false; !last; {
		upTo := min(end, s.lines.reached()+largest)
		if err := s.step(ctx, upTo, 4*largest); err != nil {
			return err
		}
		if upTo == end {
			// Another round is worth its cost only for a good deal more.
			var err error
			if end, err = s.backlogEnd(ctx); err != nil {
				return err
			}
			last = end <= s.lines.reached()+max(smallBacklog, largest/4)
		}
		if s.config.Slot != "" && s.safe() > s.confirmed+4*largest {
			s.advanceSlot(ctx)
		}
	}
	return nil
}

func (s *stepper) copySlot(ctx context.Context) error {
	name := postgres.Literal(s.copyName)
	confirmed, err := s.copy.value(ctx, "SELECT lsn FROM pg_copy_logical_replication_slot("+postgres.Literal(s.slot)+", "+name+", true)")
	if err != nil {
		return err
	}
	from := s.lines.reached()
	switch start, err := format.ParseLSN(string(confirmed)); {
	case err != nil:
		return err
	case start > from:
		return fmt.Errorf("another reader has advanced slot %s", s.slot)
	case start < from:
		return s.copy.exec(ctx, fmt.Sprintf("SELECT pg_replication_slot_advance(%s, '%s')", name, from))
	}
	return nil
}

// step writes the transactions that commit before upTo. The server builds the whole
// answer first, so the step is refused if they can span more WAL than widest.
func (s *stepper) step(ctx context.Context, upTo, widest format.LSN) error {
	if err := s.catalog.use(ctx, func(conn *pgx.Conn) error {
		slot, err := publication.FindSlot(ctx, conn, s.copyName)
		if err == nil && (slot == nil || upTo-slot.Restart > max(widest, 256<<20)) {
			return errTooLarge
		}
		return errors.Join(err, awaitDecodable(ctx, conn, upTo))
	}); err != nil {
		return err
	}
	stalled := time.AfterFunc(stallLimit, func() { _ = s.copy.Conn().Close() })
	defer stalled.Stop()
	s.copy.read = func(socket io.Reader, p []byte) (int, error) {
		stalled.Stop()
		defer stalled.Reset(stallLimit)
		return socket.Read(p)
	}
	defer func() { s.copy.read = nil }()

	err := s.copy.copyOut(ctx, fmt.Sprintf(`COPY (SELECT lsn, data FROM pg_logical_slot_get_binary_changes(%s, '%s', NULL,
		'proto_version', '1', 'messages', 'true', 'publication_names', %s)) TO STDOUT (FORMAT binary)`,
		postgres.Literal(s.copyName), upTo, postgres.Literal(publication.Option(s.publications))),
		func(row []byte) error { return s.handleRow(ctx, row) })
	if err == nil && s.copy.skipped == nil {
		err = s.lines.passed(upTo)
	}
	return errors.Join(err, s.copy.skipped, s.out.Flush())
}

// binaryCopyHeader comes in one message with the first row.
const binaryCopyHeader = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"

func (s *stepper) handleRow(ctx context.Context, row []byte) error {
	const lsnAt, dataAt = 2 + 4, 2 + 4 + 8 + 4 // a field count, and a length before each field
	row = bytes.TrimPrefix(row, []byte(binaryCopyHeader))
	switch {
	case s.copy.skipped != nil:
		return s.copy.skipped
	case string(row) == "\xff\xff":
		return nil
	case len(row) < dataAt || int(binary.BigEndian.Uint32(row[dataAt-4:])) != len(row)-dataAt:
		return unexpected("COPY row", len(row))
	}
	return s.lines.translate(ctx, format.LSN(binary.BigEndian.Uint64(row[lsnAt:])), row[dataAt:])
}
