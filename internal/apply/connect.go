package apply

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// session makes rows arrive as they are, with no triggers, rules or foreign key checks.
const session = postgres.Writing + `SET max_parallel_workers_per_gather = 0;
SELECT set_config('session_replication_role', 'replica', false) WHERE current_setting('session_replication_role') <> 'replica'`

func (a *applier) connect(ctx context.Context) error {
	if a.conn != nil && !a.conn.IsClosed() {
		return nil
	}
	conn, err := postgres.Connect(ctx, a.target)
	if err != nil {
		return err // a.conn stays the closed one: once set, it is never nil
	}
	a.conn = conn
	a.forgetTables()
	if err = a.conn.PgConn().Exec(ctx, session).Close(); postgres.Code(err) == postgres.InsufficientPrivilege {
		err = fault.Fix(err, fmt.Sprintf("as a superuser: GRANT SET ON PARAMETER session_replication_role TO %s (docs/privileges.md)",
			postgres.Ident(a.target.User)))
	}
	if err == nil {
		a.roundTrip, err = quickestPing(ctx, a.conn)
	}
	if err == nil && !a.config.NoPosition {
		err = store.Install(ctx, a.conn)
	}
	if err == nil {
		a.node, err = store.ReadNode(ctx, a.conn)
	}
	if err == nil {
		a.identity, err = identify(ctx, a.conn, a.node)
	}
	if err == nil {
		err = a.checkNothingLost(ctx)
	}
	if err != nil {
		a.disconnect()
	}
	return err
}

// identify includes a worker's incarnation, since shops may be made from one disk image.
func identify(ctx context.Context, conn *pgx.Conn, node store.Node) (string, error) {
	var database string
	err := conn.QueryRow(ctx, "SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()").Scan(&database)
	if postgres.Code(err) == postgres.InsufficientPrivilege { // a provider may have revoked it, and only groups care
		err = nil
	}
	if node.Role == store.Worker {
		database += "/" + node.Incarnation
	}
	return database, err
}

func quickestPing(ctx context.Context, conn *pgx.Conn) (quickest time.Duration, err error) {
	quickest = time.Hour
	for try := 0; try < 3 && err == nil; try++ {
		sent := time.Now()
		err = conn.Ping(ctx)
		quickest = min(quickest, time.Since(sent))
	}
	return quickest, err
}

// checkNothingLost notices that the target crashed with commits unflushed. The source still has them.
func (a *applier) checkNothingLost(ctx context.Context) error {
	if len(a.unflushed) == 0 {
		return nil
	}
	stored, err := store.Positions(ctx, a.conn)
	for origin, stamp := range a.unflushed {
		if err == nil && stored[origin].Position < stamp.Position {
			return fault.Restart(fmt.Errorf("the target has crashed, and is back at %s of %s", stored[origin].Position, origin))
		}
	}
	return err
}

func (a *applier) disconnect() {
	if a.conn != nil {
		postgres.Close(a.conn.PgConn())
	}
}

// reach looks on a connection of its own, since the applier's may be in a long statement, or on a link that has gone dead.
func reach(ctx context.Context, target *pgx.ConnConfig) func() bool {
	var conn *pgx.Conn
	return func() bool {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		var err error
		if conn == nil || conn.IsClosed() {
			conn, err = postgres.Connect(ctx, target)
		}
		return err == nil && conn.Ping(ctx) == nil
	}
}
