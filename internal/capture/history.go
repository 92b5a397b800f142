package capture

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpipe/walpipe/format"
)

// history is which WAL a server has.
type history struct {
	systemID string
	timeline format.Timeline
	end      format.LSN
}

func readHistory(ctx context.Context, conn *pgconn.PgConn) (history, error) {
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	h := history{systemID: system.SystemID, end: format.LSN(system.XLogPos)}
	if err != nil || system.Timeline == 1 {
		return h, err
	}
	file, err := pglogrepl.TimelineHistory(ctx, conn, system.Timeline)
	if err != nil {
		return h, fmt.Errorf("read the history of timeline %d: %w", system.Timeline, err)
	}
	var steps []string
	for line := range strings.Lines(string(file.Content)) {
		if fields := strings.Fields(line); len(fields) >= 2 && !strings.HasPrefix(fields[0], "#") {
			steps = append(steps, fields[:2]...)
		}
	}
	return h, h.timeline.UnmarshalText([]byte(strings.Join(append(steps, strconv.Itoa(int(system.Timeline))), " ")))
}

// checkContains fails if the server went back in time since a sink took held from it.
func (h history) checkContains(held format.Stamp) error {
	if shared := min(h.end, h.timeline.SharedWith(held.Timeline)); held.Position > shared {
		return &format.ForkError{Held: held, Timeline: h.timeline, Shared: shared}
	}
	return nil
}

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
	now, err := readHistory(ctx, w.conn.PgConn)
	if err == nil && now.timeline != timeline {
		err = fmt.Errorf("the standby is now on timeline %q: %w", now.timeline, errStartOver)
	}
	w.checked = now.end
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
		return decodableEnd(ctx, conn)
	}
	// A commit makes the WAL writer flush that far soon, even on an idle server.
	err = conn.QueryRow(ctx, `SELECT (l - '0/0')::int8 FROM pg_current_wal_insert_lsn() l
		WHERE CASE WHEN l <= pg_current_wal_flush_lsn() THEN true ELSE pg_current_xact_id() IS NOT NULL END`).Scan(&end)
	return end, err
}

// decodableEnd is how far the WAL can be decoded now.
func decodableEnd(ctx context.Context, conn *pgx.Conn) (end format.LSN, err error) {
	err = conn.QueryRow(ctx, `SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0')::int8`).Scan(&end)
	return end, err
}

// awaitDecodable waits for the flush that resolveUntil asked for.
func awaitDecodable(ctx context.Context, conn *pgx.Conn, position format.LSN) error {
	for {
		if end, err := decodableEnd(ctx, conn); err != nil || end >= position {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}
