package capture

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/postgres"
)

// standbyWatch notices a promotion, which a standby's replication connection passes through without a word.
type standbyWatch struct {
	source  *pgx.ConnConfig
	conn    *replicationConn
	checked format.LSN
}

func (w *standbyWatch) check(position format.LSN, timeline format.Timeline) (err error) {
	if position <= w.checked {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), silenceLimit)
	defer cancel()
	if w.conn == nil {
		if w.conn, err = dialReplication(ctx, w.source); err != nil {
			return err
		}
	}
	now, err := postgres.ReadHistory(ctx, w.conn.PgConn)
	if err == nil && now.Timeline != timeline {
		err = fmt.Errorf("the standby is now on timeline %q: %w", now.Timeline, errStartOver)
	}
	w.checked = now.End
	return err
}

func (w *standbyWatch) close() {
	if w.conn != nil {
		w.conn.hangUp()
	}
}

// resolveUntil turns "now" into a position that covers every commit that is visible, flushed or not.
func resolveUntil(ctx context.Context, conn *pgx.Conn, until Until, standby bool) (end format.LSN, err error) {
	if !until.Now {
		return until.LSN, nil
	}
	if standby {
		return postgres.DecodableEnd(ctx, conn)
	}
	// A commit makes the WAL writer flush that far soon, even on an idle server.
	err = conn.QueryRow(ctx, `SELECT (l - '0/0')::int8 FROM pg_current_wal_insert_lsn() l
		WHERE CASE WHEN l <= pg_current_wal_flush_lsn() THEN true ELSE pg_current_xact_id() IS NOT NULL END`).Scan(&end)
	return end, err
}

// awaitDecodable waits for the flush that resolveUntil asked for.
func awaitDecodable(ctx context.Context, conn *pgx.Conn, position format.LSN) error {
	for {
		if end, err := postgres.DecodableEnd(ctx, conn); err != nil || end >= position {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}
