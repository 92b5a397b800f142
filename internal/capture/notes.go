package capture

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/pgoutput"
	"github.com/walpipe/walpipe/internal/publication"
)

// keepsNotes reports whether there is a place on the server for them.
func (s *session) keepsNotes() bool {
	return s.notebook != nil && s.config.Slot != "" && s.standby == nil
}

func (s *session) readNotes(ctx context.Context, conn *pgx.Conn) (err error) {
	if !s.keepsNotes() {
		return nil
	}
	var started time.Time
	if err := conn.QueryRow(ctx, "SELECT pg_postmaster_start_time()").Scan(&started); err != nil {
		return err
	}
	s.started = started.Sub(pgoutput.Epoch).Microseconds()
	s.notes, err = s.notebook.Notes(ctx, conn)
	return err
}

func (s *session) amend(ctx context.Context, change func(*publication.Notes)) error {
	if !s.keepsNotes() {
		return nil
	}
	return s.catalog.use(ctx, func(conn *pgx.Conn) error { return s.notebook.Amend(ctx, conn, change) })
}
