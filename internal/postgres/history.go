package postgres

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
)

// ConnectReplication opens a connection that runs both replication commands and simple SQL. It changes config.
func ConnectReplication(ctx context.Context, config *pgconn.Config) (*pgconn.PgConn, error) {
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(ctx, config)
	switch {
	case Code(err) == "28000":
		return nil, fault.Fix(err, "check that pg_hba.conf and the provider allow this role a replication connection")
	case Code(err) == InsufficientPrivilege:
		return nil, fault.Fix(err, "ALTER ROLE … REPLICATION, or grant the provider's replication role (docs/privileges.md)")
	case err != nil:
		return nil, err
	}
	if err := Pin(ctx, conn); err != nil {
		Close(conn)
		return nil, err
	}
	return conn, nil
}

// History is which WAL a server has.
type History struct {
	SystemID string
	Timeline format.Timeline
	End      format.LSN
}

// ReadHistory needs a replication connection.
func ReadHistory(ctx context.Context, conn *pgconn.PgConn) (History, error) {
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	h := History{SystemID: system.SystemID, End: format.LSN(system.XLogPos)}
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
	return h, h.Timeline.UnmarshalText([]byte(strings.Join(append(steps, strconv.Itoa(int(system.Timeline))), " ")))
}

// Origin names the lines that come from a slot of this server.
func (h History) Origin(slot string) string { return slot + "@" + h.SystemID }

// CheckContains fails if the server went back in time since a sink took held from it.
func (h History) CheckContains(held format.Stamp) error {
	if shared := min(h.End, h.Timeline.SharedWith(held.Timeline)); held.Position > shared {
		return &format.ForkError{Held: held, Timeline: h.Timeline, Shared: shared}
	}
	return nil
}

// DecodableEnd is how far the WAL can be decoded now.
func DecodableEnd(ctx context.Context, conn *pgx.Conn) (end format.LSN, err error) {
	err = conn.QueryRow(ctx, `SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0')::int8`).Scan(&end)
	return end, err
}
