package capture

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/health"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/progress"
	"github.com/walpipe/walpipe/internal/publication"
)

// session is one replication connection, with what the server said when it began.
type session struct {
	*capture
	conn    *replicationConn
	standby *standbyWatch // nil on a primary
	history postgres.History
	// confirmed is the slot's own position.
	confirmed format.LSN
	// started is when this run of the server began, as the notes spell it.
	started int64
	notes   publication.Notes
	meter   *progress.Meter // set while catching up
	status  *statusSender   // set while streaming
}

// connect checks the server, and then creates whatever of publication and slot is missing.
func (c *capture) connect(ctx context.Context) (_ *session, err error) {
	s := &session{capture: c}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	return s, c.catalog.use(ctx, func(conn *pgx.Conn) error {
		standby, err := publication.CheckServer(ctx, conn)
		if err != nil {
			return err
		}
		if s.conn, err = dialReplication(ctx, c.catalog.source); err != nil {
			return err
		}
		if standby {
			s.standby = &standbyWatch{source: c.catalog.source}
		}
		var slot *publication.Slot
		if c.config.Slot == "" {
			c.slot = publication.TemporaryName(s.conn.PID())
		} else if slot, err = c.findFreeSlot(ctx, conn); err != nil {
			return err
		}
		if held, err := s.conn.value(ctx, publication.HoldSlot(c.slot)); err != nil || string(held) != "t" {
			return cmp.Or(err, fmt.Errorf("another pgcapture is starting on slot %s: %w", c.slot, errStartOver))
		}
		if !c.opened {
			if err := c.preparePublication(ctx, conn, slot != nil, standby); err != nil {
				return err
			}
			c.lines.publication = c.publications[0]
			if c.lines.until, err = resolveUntil(ctx, conn, c.config.Until, standby); err != nil {
				return err
			}
		}
		if slot != nil {
			s.confirmed = slot.Confirmed
		}
		return cmp.Or(s.identify(ctx), s.readNotes(ctx, conn))
	})
}

func (s *session) identify(ctx context.Context) (err error) {
	if s.history, err = postgres.ReadHistory(ctx, s.conn.PgConn); err != nil {
		return err
	}
	if origin := s.history.Origin(s.slot); !s.opened {
		s.origin = origin
	} else if origin != s.origin {
		return fault.Fixf("check --source; a rebuilt cluster is a new origin", "the source is now another cluster: %s, not %s", origin, s.origin)
	}
	return nil
}

// read writes the snapshot, the backlog and the live changes, and ends only with an error.
func (s *session) read(ctx context.Context) error {
	health.Working()
	if s.opened {
		if err := s.checkHistory(ctx, s.lines.stamp); err != nil {
			return err
		}
	}
	s.lines.connected(s.origin, s.history.Timeline, s.vouch)
	slotIsNew := s.confirmed == 0
	if slotIsNew {
		var err error
		if s.confirmed, err = s.createSlot(ctx, s.slot, s.config.Slot == "", s.config.Snapshot); err != nil {
			return err
		}
		if s.config.Slot != "" {
			slog.Info("created slot; it keeps WAL until it is read, or dropped with `schemactl cleanup`", "slot", s.slot, "position", s.confirmed.String())
		}
	}
	if !s.opened {
		if err := s.open(ctx, slotIsNew); err != nil {
			return err
		}
	}
	if s.needSnapshot {
		if err := s.snapshot(ctx, slotIsNew); err != nil {
			return publication.Explain(err)
		}
	} else if slotIsNew && s.config.Snapshot {
		if err := s.conn.exec(ctx, "ROLLBACK"); err != nil {
			return err
		}
	}
	if err := s.catalog.use(ctx, func(conn *pgx.Conn) error { return s.readNotes(ctx, conn) }); err != nil {
		return err
	}
	if s.notes.Owes(s.lines.stamp.Position) {
		return s.addRows(ctx)
	}
	return s.follow(ctx)
}

// follow writes the backlog and the live changes, and ends only with an error.
func (s *session) follow(ctx context.Context) error {
	if s.lines.done() {
		return errReached
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	go s.watch(watching)
	if err := s.catchUp(ctx); err != nil {
		return err
	}
	return publication.Explain(s.stream(ctx))
}

// vouch refuses to pass on a position that may skip changes or lie on another timeline.
func (s *session) vouch(position format.LSN) error {
	if err := s.conn.skipped; err != nil || s.standby == nil {
		return err
	}
	return s.standby.check(position, s.history.Timeline)
}

// finish closes the output and gives the slot the sink's last word.
func (s *session) finish(cause error) error {
	if s.opened && cause == nil {
		s.lines.beat()
	}
	err := s.out.Close()
	s.sayIfUnacknowledged()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	s.noteStart(ctx)
	if s.noteSnapshotHeld(ctx); s.status == nil && s.config.Slot != "" {
		s.advanceSlot(ctx)
	}
	if cause != nil {
		return cause
	}
	return err
}

func (s *session) close() {
	if s.status != nil {
		s.status.stop()
	}
	if s.conn != nil {
		s.conn.hangUp()
	}
	if s.standby != nil {
		s.standby.close()
	}
}
