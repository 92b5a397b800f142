package capture

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/progress"
)

// smallBacklog is read faster by simply streaming it.
const smallBacklog = 4 << 20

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
	// Only the slot itself waits for the standbys that this names. A copy would run ahead of them.
	if standbys, err := s.conn.value(ctx, "SELECT current_setting('synchronized_standby_slots', true)"); err != nil || len(standbys) > 0 {
		return err
	}
	slog.Info("catching up", "slot", s.slot, "position", s.lines.reached().String(), "behind_mib", uint64(end-s.lines.reached())>>20)
	s.meter = progress.Start("catching up", "MiB", int64(end-s.lines.reached())>>20)
	err = s.stepThrough(ctx, end)
	s.meter.Stop()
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
		end, err = postgres.DecodableEnd(ctx, conn)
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

// stepThrough decodes one range of WAL after another. The server builds a step's whole answer
// before it sends any, so a short first step runs beside the second, to give the sink work early.
func (s *session) stepThrough(ctx context.Context, end format.LSN) error {
	from, largest := s.lines.reached(), format.LSN(s.config.CatchUpMiB)<<20
	main, err := s.newStepper(ctx)
	if err != nil {
		return err
	}
	defer main.conn.hangUp()
	head := (end - from) / 2
	if s.out.HasSink() { // which has work of its own to start on
		head = (end - from) / 4
	}
	if head = min(head, largest); head > smallBacklog {
		if opener, err := s.newStepper(ctx); err == nil { // it can do without, if slots are scarce
			var running errgroup.Group
			running.Go(func() error {
				defer opener.conn.hangUp()
				return opener.step(ctx, from, from+head)
			})
			main.turn = sync.OnceValue(running.Wait)
			return main.stepThrough(ctx, from+head, end)
		}
	}
	return main.stepThrough(ctx, from, end)
}

func (s *stepper) stepThrough(ctx context.Context, from, end format.LSN) (err error) {
	largest := format.LSN(s.config.CatchUpMiB) << 20
	for from < end {
		upTo := min(end, from+largest)
		if err := s.step(ctx, from, upTo); err != nil {
			return cmp.Or(s.turn(), err)
		}
		if from = upTo; from == end {
			// Another round is worth its cost only for a good deal more.
			if end, err = s.backlogEnd(ctx); err != nil || end <= from+max(smallBacklog, largest/4) {
				return err
			}
		}
		if s.config.Slot != "" && s.safe() > s.confirmed+4*largest {
			s.advanceSlot(ctx)
		}
	}
	return nil
}
