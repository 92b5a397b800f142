package capture

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

// stallLimit is how long a blocked reader may keep a step's snapshot and temporary file on the server.
const stallLimit = time.Minute

var errTooLarge = errors.New("a transaction may be too large for the server's temporary file")

// stepper is a connection with a temporary copy of the slot.
type stepper struct {
	*session
	conn *replicationConn
	name string
	// stepped explains a copy that is ahead: a step ends at the end of a record.
	stepped bool
	// turn waits until all that comes before this stepper's steps has been written.
	turn func() error
}

func (s *session) newStepper(ctx context.Context) (*stepper, error) {
	conn, err := dialReplication(ctx, s.catalog.source)
	if err != nil {
		return nil, err
	}
	name := publication.TemporaryName(conn.PID())
	if err := conn.exec(ctx, "SELECT pg_copy_logical_replication_slot("+postgres.Literal(s.slot)+", "+postgres.Literal(name)+", true)"); err != nil {
		conn.hangUp()
		return nil, err
	}
	return &stepper{session: s, conn: conn, name: name, turn: func() error { return nil }}, nil
}

// step writes the transactions that commit from one position up to another.
func (s *stepper) step(ctx context.Context, from, upTo format.LSN) error {
	if err := s.prepare(ctx, from, upTo); err != nil {
		return err
	}
	stalled := time.AfterFunc(stallLimit, func() { _ = s.conn.Conn().Close() })
	defer stalled.Stop()
	s.conn.read = func(socket io.Reader, p []byte) (int, error) {
		stalled.Stop()
		defer stalled.Reset(stallLimit)
		return socket.Read(p)
	}
	defer func() { s.conn.read = nil }()

	err := s.conn.copyOut(ctx, fmt.Sprintf(`COPY (SELECT lsn, data FROM pg_logical_slot_get_binary_changes(%s, '%s', NULL,
		'proto_version', '1', 'messages', 'true', 'publication_names', %s)) TO STDOUT (FORMAT binary)`,
		postgres.Literal(s.name), upTo, postgres.Literal(publication.Option(s.publications))),
		func(row []byte) error { return s.handleRow(ctx, row) })
	if err != nil {
		return err
	}
	s.meter.Add(int64(upTo-from) >> 20)
	return errors.Join(s.lines.passed(upTo), s.out.Flush())
}

// prepare puts the copy at from. A transaction can be as large as all the WAL that the slot
// keeps, and the server's temporary file would hold it whole, so too much of that is refused.
func (s *stepper) prepare(ctx context.Context, from, upTo format.LSN) error {
	widest := format.LSN(max(4*int(s.config.CatchUpMiB), 256)) << 20
	var slot *publication.Slot
	find := func(conn *pgx.Conn) (err error) {
		if slot, err = publication.FindSlot(ctx, conn, s.name); err == nil && slot == nil {
			err = fmt.Errorf("slot %s is gone", s.name)
		}
		return err
	}
	err := s.catalog.use(ctx, func(conn *pgx.Conn) error { return cmp.Or(awaitDecodable(ctx, conn, upTo), find(conn)) })
	// Each advance lets the slot forget only what it had confirmed before, so it may take two.
	for try := 0; err == nil && try < 2 && (slot.Confirmed < from || slot.Confirmed == from && upTo-slot.Restart > widest); try++ {
		if err = s.conn.exec(ctx, fmt.Sprintf("SELECT pg_replication_slot_advance(%s, '%s')", postgres.Literal(s.name), from)); err == nil {
			err = s.catalog.use(ctx, find)
		}
	}
	switch {
	case err != nil:
		return err
	case upTo-slot.Restart > widest:
		return errTooLarge
	case slot.Confirmed > from && !s.stepped:
		return fmt.Errorf("another reader has advanced slot %s", s.slot)
	}
	s.stepped = true
	return nil
}

func (s *stepper) handleRow(ctx context.Context, row []byte) error {
	const lsnAt, dataAt = 2 + 4, 2 + 4 + 8 + 4 // a field count, and a length before each field
	row, first := bytes.CutPrefix(row, []byte(postgres.BinaryCopyHeader))
	if first { // the decoding is over, with any warning that it gave
		if err := cmp.Or(s.turn(), s.conn.skipped); err != nil {
			return err
		}
	}
	switch {
	case string(row) == "\xff\xff":
		return nil
	case len(row) < dataAt || int(binary.BigEndian.Uint32(row[dataAt-4:])) != len(row)-dataAt:
		return unexpected("COPY row", len(row))
	}
	return s.lines.translate(ctx, format.LSN(binary.BigEndian.Uint64(row[lsnAt:])), row[dataAt:])
}
