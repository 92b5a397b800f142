package capture

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
)

// watch says what a running capture would otherwise keep quiet about.
func (s *session) watch(ctx context.Context) {
	const repeatAfter = 10 * time.Minute
	stirred := time.Now()
	said := map[string]time.Time{}
	for tick, first := time.Tick(s.config.Heartbeat), time.After(2*time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-first:
			s.sayIfUnacknowledged()
		case <-tick:
		}
		s.noteStart(ctx)
		if s.noteSnapshotHeld(ctx); time.Since(stirred) >= 6*s.config.Heartbeat-s.config.Heartbeat/2 {
			stirred = time.Now()
			s.stir(ctx)
		}
		for _, problem := range s.tableProblems(ctx) {
			if time.Since(said[problem.Error()]) > repeatAfter {
				_, hint := fault.Classify(problem)
				slog.Warn(problem.Error(), "hint", hint)
				said[problem.Error()] = time.Now()
			}
		}
	}
}

// stir commits something on an idle server too, so that a heartbeat follows and silence always means trouble.
func (s *session) stir(ctx context.Context) {
	if s.config.Slot == "" || s.standby != nil || !s.out.Acknowledged() {
		return
	}
	sql := "SELECT pg_current_xact_id()"
	if s.managed != nil && s.managed.Choice.IsMain() {
		sql = store.Beat
	}
	if err := s.catalog.use(ctx, func(conn *pgx.Conn) error { return conn.PgConn().Exec(ctx, sql).Close() }); err != nil && ctx.Err() == nil {
		slog.Warn("could not write a heartbeat", "cause", err)
	}
}

func (s *session) tableProblems(ctx context.Context) (problems []error) {
	if s.managed == nil {
		return nil
	}
	err := s.catalog.use(ctx, func(conn *pgx.Conn) (err error) {
		problems, err = publication.Problems(ctx, conn, s.slot)
		return err
	})
	if err != nil && ctx.Err() == nil {
		slog.Warn("could not look for new tables", "cause", err)
	}
	return problems
}

func (c *capture) sayIfUnacknowledged() {
	if c.opened && c.config.Slot != "" && !c.out.Acknowledged() && !c.saidUnacknowledged.Swap(true) {
		slog.Warn("no walpipe sink is reading, so the slot does not advance: nothing is consumed, and the server keeps the WAL",
			"slot", c.slot, "hint", "--ack write advances it as lines are written")
	}
}
