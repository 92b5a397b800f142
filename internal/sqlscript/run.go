package sqlscript

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"time"

	"github.com/jackc/pgx/v5"
)

// Settings are the server settings of a script, by name. They travel with each statement, so it means the same on every node.
type Settings map[string]string

// Defaults are those that a session of the script's author would have, in place of walpipe's pinned ones.
func Defaults(ctx context.Context, conn *pgx.Conn, lockTimeout time.Duration) (settings Settings, err error) {
	err = conn.QueryRow(ctx, `SELECT jsonb_object_agg(name, reset_val) FROM pg_settings WHERE name IN ('search_path', 'TimeZone', 'DateStyle',
		'IntervalStyle', 'enable_seqscan', 'enable_hashjoin', 'enable_mergejoin', 'plan_cache_mode')`).Scan(&settings)
	if err == nil {
		settings["lock_timeout"] = fmt.Sprint(lockTimeout.Milliseconds())
		// $user is another role on each node, and for the role walpipe it would be walpipe's own schema.
		own := pgx.Identifier{conn.Config().User}.Sanitize()
		if own == `"walpipe"` {
			own = `""`
		}
		settings["search_path"] = userSchema.ReplaceAllLiteralString(settings["search_path"], own)
	}
	return settings, err
}

var userSchema = regexp.MustCompile(`"?\$user"?`)

// These run under the script's search_path, so they name every schema.
const (
	readSettings = `SELECT pg_catalog.jsonb_object_agg(name, pg_catalog.current_setting(name)) FROM (
		SELECT name FROM pg_catalog.pg_settings WHERE source OPERATOR(pg_catalog.=) 'session'
		UNION SELECT 'role' UNION SELECT pg_catalog.jsonb_object_keys(coalesce($1::pg_catalog.jsonb, '{}'))) s`
	writeSettings = `SELECT pg_catalog.set_config(key, value, false) FROM pg_catalog.jsonb_each_text($1)
		WHERE key OPERATOR(pg_catalog.<>) 'role' AND value IS DISTINCT FROM pg_catalog.current_setting(key, true)`
	writeRole = "SELECT pg_catalog.set_config('role', $1, false)"
)

// Run executes one statement under the settings, and returns them as it left them. The session's
// own are put back, unless the statement fails: then the transaction or the connection must end.
func (s Settings) Run(ctx context.Context, conn *pgx.Conn, sql string) (Settings, error) {
	var own, left Settings
	var enter pgx.Batch
	enter.Queue(readSettings, s).QueryRow(func(row pgx.Row) error { return row.Scan(&own) })
	enter.Queue(writeSettings, s)
	if role := s["role"]; role != "" {
		enter.Queue(writeRole, role)
	}
	if err := conn.SendBatch(ctx, &enter).Close(); err != nil {
		return nil, err
	}
	if err := conn.PgConn().Exec(ctx, sql).Close(); err != nil {
		return nil, err
	}
	if err := conn.QueryRow(ctx, readSettings, s).Scan(&left); err != nil {
		return nil, err
	}
	var leave pgx.Batch
	leave.Queue(writeRole, own["role"])
	for name := range left {
		if _, ours := own[name]; !ours {
			leave.Queue("SELECT pg_catalog.set_config($1, NULL, false)", name)
		}
	}
	leave.Queue(writeSettings, own)
	maps.DeleteFunc(left, func(name, value string) bool {
		_, scripts := s[name]
		return !scripts && value == own[name] || name == "client_encoding"
	})
	return left, conn.SendBatch(ctx, &leave).Close()
}
