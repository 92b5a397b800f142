// Package sdk lets an application talk to walpipe: run migrations, enqueue and receive events, wait until main has a
// write, and read the node's status. Plain reads and writes need none of it. Underneath are SQL functions in the schema
// walpipe, which other languages can call too.
package sdk

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/migrate"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// DB is the application's own transaction, connection or pool. Make one with Pgx or SQL.
type DB struct {
	queryRow func(ctx context.Context, query string, args ...any) pgx.Row
}

// Pgx wraps a pgx.Tx, *pgx.Conn or *pgxpool.Pool.
func Pgx(db interface {
	QueryRow(ctx context.Context, query string, args ...any) pgx.Row
}) DB {
	return DB{db.QueryRow}
}

// SQL wraps a *sql.Tx, *sql.Conn or *sql.DB.
func SQL(db interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}) DB {
	return DB{func(ctx context.Context, query string, args ...any) pgx.Row {
		return db.QueryRowContext(ctx, query, args...)
	}}
}

// Enqueue adds an event or command to the transaction. It is delivered if, and only if, that commits; from a worker,
// only if main applies it too.
func Enqueue(ctx context.Context, tx DB, topic, payload string) error {
	return tx.queryRow(ctx, "SELECT true FROM walpipe.enqueue($1::text, $2::text)", topic, payload).Scan(new(bool))
}

// Ticket names a transaction in the outbox. The zero Ticket has nothing to wait for.
type Ticket int64

// TakeTicket returns the ticket of an open transaction. Call it after the writes, and before the commit.
func TakeTicket(ctx context.Context, tx DB) (Ticket, error) {
	const query = "SELECT coalesce(walpipe.ticket(), 0), transaction_timestamp()::text"
	var id int64
	var began, beganAgain string
	if err := tx.queryRow(ctx, query).Scan(&id, &began); err != nil || id != 0 {
		return Ticket(id), err
	}
	// Outside the transaction the ticket is zero too, and WaitForMain would call any write delivered.
	err := tx.queryRow(ctx, query).Scan(&id, &beganAgain)
	if err == nil && began != beganAgain {
		err = errors.New("take a ticket: no transaction is open; pass the one that writes, before its commit")
	}
	return 0, err
}

// ParkedError says that main has stored a transaction for a person, and not applied it. The worker's rows are main's again.
type ParkedError struct{ Cause string }

func (e *ParkedError) Error() string { return "main has parked the transaction: " + e.Cause }

// WaitForMain returns once main has applied a committed transaction, or a *ParkedError. An offline worker waits until ctx ends.
func WaitForMain(ctx context.Context, db DB, ticket Ticket) error {
	for pause := 2 * time.Millisecond; ; pause = min(pause*5/4, 250*time.Millisecond) {
		var state, cause string
		if err := db.queryRow(ctx, "SELECT state, cause FROM walpipe.outcome($1)", int64(ticket)).Scan(&state, &cause); err != nil || state == "delivered" {
			return err
		} else if state == "parked" {
			return &ParkedError{cause}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Status is what a node knows of itself: its role and schema version, how far it has applied, and what waits in its outbox.
type Status = store.Status

// ReadStatus works for any role.
func ReadStatus(ctx context.Context, db DB) (status Status, err error) {
	var text string
	if err = db.queryRow(ctx, store.StatusQuery).Scan(&text); err == nil {
		err = json.Unmarshal([]byte(text), &status)
	}
	return status, err
}

// Migrate is `schemactl migrate up` for the files at the root of migrations. It returns the names of those that it ran.
func Migrate(ctx context.Context, dsn string, migrations fs.FS) (applied []string, err error) {
	if files, _ := fs.Glob(migrations, "*.sql"); len(files) == 0 { // the pattern is valid
		return nil, errors.New("there is no .sql file at the root of the migrations; an embed.FS keeps their directory, which fs.Sub removes")
	}
	conn, err := postgres.Open(ctx, dsn)
	if err != nil {
		return nil, withHint(err)
	}
	defer postgres.Close(conn.PgConn())
	m := migrate.Migrator{Conn: conn, Files: migrations, LockTimeout: migrate.DefaultLockTimeout, Done: func(m store.Migration) { applied = append(applied, m.String()) }}
	err = m.Up(ctx)
	return applied, withHint(err)
}

func withHint(err error) error {
	if _, hint := fault.Classify(err); hint != "" {
		return fmt.Errorf("%w (%s)", err, hint)
	}
	return err
}
