package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/testserver"
)

const (
	adminDB = "postgres"
	emptyDB = "template1"
	benchDB = "bench"
)

// A marker is the row that follows a run of writes. Commits arrive in order, so
// seeing it means seeing them all, and looking for it costs next to nothing.
const (
	createMarkers = "CREATE TABLE marker (name text PRIMARY KEY)"
	endOfBacklog  = "end of the backlog"
	endOfLoad     = "end of the load"
)

func insertMarker(name string) string { return fmt.Sprintf("INSERT INTO marker VALUES ('%s')", name) }

// markerArrived also waits for a subscription's initial copy, which commits a table at a time.
func markerArrived(name string) string {
	return fmt.Sprintf(`SELECT EXISTS (SELECT FROM marker WHERE name = '%s')
		AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate IN ('i', 'd'))`, name)
}

func withConn(ctx context.Context, dsn string, use func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(conn)
}

// execute runs each statement in a transaction of its own.
func execute(ctx context.Context, dsn string, statements ...string) error {
	return withConn(ctx, dsn, func(conn *pgx.Conn) error {
		for _, sql := range statements {
			if _, err := conn.Exec(ctx, sql); err != nil {
				return fmt.Errorf("%s: %w", sql, err)
			}
		}
		return nil
	})
}

// recreate replaces db, and any slot that it has, with a copy of another database.
func recreate(ctx context.Context, pg *testserver.Postgres, db, from string) error {
	create := "CREATE DATABASE " + db + " TEMPLATE " + from
	if pg.Version() >= 15 && from != emptyDB {
		create += " STRATEGY file_copy" // the default would write it all to the WAL
	}
	return execute(ctx, pg.DSN(adminDB), "DROP DATABASE IF EXISTS "+db+" (FORCE)", create)
}

// expectCount fails unless query returns want.
func expectCount(ctx context.Context, dsn, query string, want int) error {
	return withConn(ctx, dsn, func(conn *pgx.Conn) error {
		var got int
		err := conn.QueryRow(ctx, query).Scan(&got)
		if err == nil && got != want {
			return fmt.Errorf("%s: got %d, want %d", query, got, want)
		}
		return err
	})
}

// await polls until query returns true.
func await(ctx context.Context, dsn, query string) error {
	return withConn(ctx, dsn, func(conn *pgx.Conn) error {
		for ; ; time.Sleep(5 * time.Millisecond) {
			var holds bool
			if err := conn.QueryRow(ctx, query).Scan(&holds); err != nil || holds {
				return err
			}
		}
	})
}
