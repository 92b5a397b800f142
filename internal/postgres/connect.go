// Package postgres connects to PostgreSQL with settings under which a value's text means one thing.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpipe/walpipe/internal/fault"
)

// pinned overrides what a database or role may have set. SET is used because
// poolers and providers refuse some of these as start-up parameters. YMD refuses
// 02/01/2024, where either other order would guess.
const pinned = `SET client_encoding = 'UTF8'; SET standard_conforming_strings = on; SET search_path = pg_catalog, pg_temp;
SET DateStyle = 'ISO, YMD'; SET IntervalStyle = postgres; SET TimeZone = 'UTC'; SET extra_float_digits = 3;
SET bytea_output = hex; SET lc_monetary = 'C'; SET array_nulls = on; SET xmloption = content;
SET quote_all_identifiers = off; SET row_security = off; SET jit = off; SET client_min_messages = warning;
SET default_transaction_isolation = 'read committed';
SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET idle_session_timeout = 0;
SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 6`

// Writing is for a session whose commits must outlive a crash, and which finds its rows
// by key: a plan made while a table was small must not scan it once it is large.
const Writing = `SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off';
SET default_transaction_read_only = off; SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; `

// OldestVersion is the oldest major version that walpipe supports.
const OldestVersion = 14

// ParseDSN reads a URL or keyword string, with libpq's variables and password file.
func ParseDSN(dsn string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(dsn)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("connection string: %w", unreadable)
	} else if err != nil {
		// The parser's message can quote a password.
		return nil, fault.Fixf("write it as postgres://user@host:5432/db or 'host=… dbname=…', with special characters percent-encoded or quoted",
			"the connection string, or a PG variable, is not valid")
	}
	delete(config.RuntimeParams, "replication")
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = filepath.Base(os.Args[0])
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 30 * time.Second
	}
	config.DialFunc = (&net.Dialer{Timeout: config.ConnectTimeout, Control: limitSilence}).DialContext
	return config, nil
}

// Connect opens an ordinary connection.
func Connect(ctx context.Context, config *pgx.ConnConfig) (*pgx.Conn, error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, explainConnect(err)
	}
	if err := Pin(ctx, conn.PgConn()); err != nil {
		Close(conn.PgConn())
		return nil, err
	}
	return conn, nil
}

// Open is ParseDSN and Connect.
func Open(ctx context.Context, dsn string) (*pgx.Conn, error) {
	config, err := ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	return Connect(ctx, config)
}

// Pin checks the server's version and gives a session walpipe's settings.
func Pin(ctx context.Context, conn *pgconn.PgConn) error {
	version := Version(conn)
	if version < OldestVersion {
		return fmt.Errorf("the server is PostgreSQL %d, and walpipe needs %d or later", version, OldestVersion)
	}
	settings := pinned
	if version >= 17 {
		settings += "; SET transaction_timeout = 0"
	}
	return conn.Exec(ctx, settings).Close()
}

// Version returns the server's major version.
func Version(conn *pgconn.PgConn) int {
	text := conn.ParameterStatus("server_version")
	major, _ := strconv.Atoi(strings.TrimSuffix(text, strings.TrimLeft(text, "0123456789")))
	return major
}

// Close says goodbye, but does not wait long on a dead link.
func Close(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx)
}

func explainConnect(err error) error {
	switch Code(err) {
	case "28000", "28P01":
		return fault.Fix(err, "check the role, its password and pg_hba.conf")
	case "3D000":
		return fault.Fix(err, "check the database's name")
	}
	return err
}

// Atomically runs work in a transaction: the open one, or else one of its own.
func Atomically(ctx context.Context, conn *pgx.Conn, work func() error) error {
	if conn.PgConn().TxStatus() != 'I' {
		return work()
	}
	return pgx.BeginFunc(ctx, conn, func(pgx.Tx) error { return work() })
}
