package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/fleet"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/sqlscript"
	"github.com/walpipe/walpipe/internal/store"
)

// DefaultLockTimeout is how long a statement may keep the application queued behind a lock that it waits for.
const DefaultLockTimeout = 5 * time.Second

// deadlockTries is small, since each deadlock stalls the application, and may as well end with it as the victim.
const deadlockTries = 5

// Migrator runs the migrations of one directory.
type Migrator struct {
	Conn        *pgx.Conn
	Files       fs.FS
	LockTimeout time.Duration
	// Done is called after each migration has committed.
	Done func(store.Migration)

	main *fleet.Main // nil on a plain database
	log  []store.Migration
}

// open checks the files against what has been applied, and returns those that are applied and those that are not.
func (m *Migrator) open(ctx context.Context) (applied, waiting []*migration, err error) {
	files, err := readFiles(m.Files)
	if err != nil {
		return nil, nil, err
	}
	if err := store.Lock(ctx, m.Conn, false); err != nil {
		return nil, nil, err
	}
	if m.main, err = fleet.Open(ctx, m.Conn); err != nil {
		return nil, nil, err
	}
	if err := store.InstallTrusted(ctx, m.Conn); err != nil {
		return nil, nil, err
	}
	if m.log, err = store.Migrations(ctx, m.Conn, 0); err != nil {
		return nil, nil, err
	}
	waiting, err = pending(files, store.InEffect(m.log))
	return files[:len(files)-len(waiting)], waiting, err
}

// Up runs every migration that has not been applied, each in a transaction of its own.
func (m *Migrator) Up(ctx context.Context) error {
	_, waiting, err := m.open(ctx)
	if err != nil {
		return err
	}
	scripts := make([]*script, len(waiting))
	for i, next := range waiting {
		if scripts[i], err = parse(next.up); err != nil {
			return err
		}
	}
	for i, next := range waiting {
		if err := m.run(ctx, next, scripts[i], false); err != nil {
			return err
		}
	}
	return nil
}

// Down takes back the last migration.
func (m *Migrator) Down(ctx context.Context) error {
	applied, _, err := m.open(ctx)
	if err != nil {
		return err
	}
	if len(applied) == 0 {
		return errors.New("no migration is in effect")
	}
	last := applied[len(applied)-1]
	if last.down.path == "" {
		return fault.Fixf("write it, or undo the change in a new migration", "%s has no down file", last.up.path)
	}
	s, err := parse(last.down)
	if err != nil {
		return err
	}
	return m.run(ctx, last, s, true)
}

func (m *Migrator) run(ctx context.Context, which *migration, s *script, down bool) error {
	record := store.Migration{ID: 1, Version: which.version, Name: which.name, Down: down, SQL: s.sql, Checksum: store.Checksum(s.sql), AppliedAt: time.Now()}
	if n := len(m.log); n > 0 {
		record.ID, record.PreviousChecksum = m.log[n-1].ID+1, m.log[n-1].Checksum
	}
	settings, err := sqlscript.Defaults(ctx, m.Conn, m.LockTimeout)
	if err != nil {
		return err
	}
	for try := 1; ; try++ {
		r := &runner{Migrator: m, script: s, record: record, settings: settings}
		if s.alone { // which no rollback undoes
			err = r.runAlone(ctx)
			break
		}
		err = r.inTransaction(ctx, func() error { return r.runInOrder(ctx) })
		if postgres.Code(err) != postgres.Deadlock || try == deadlockTries {
			break
		}
		slog.Warn("a migration was rolled back to end a deadlock; running it again", "migration", s.path, "cause", err)
		time.Sleep(time.Duration(try) * 100 * time.Millisecond)
	}
	if err != nil {
		return err
	}
	m.log = append(m.log, record)
	m.Done(record)
	_, err = m.Conn.Exec(ctx, "DISCARD TEMP")
	return err
}

// State is a migration's line in `migrate status`.
type State struct {
	File string
	// AppliedAt is zero if it is pending.
	AppliedAt time.Time
}

// Status lists the files. It changes nothing, works on a worker too, and fails as Up would, after listing.
func Status(ctx context.Context, conn *pgx.Conn, dir fs.FS) (states []State, err error) {
	files, err := readFiles(dir)
	if err != nil {
		return nil, err
	}
	log, err := store.Migrations(ctx, conn, 0)
	if err != nil && !store.IsMissing(err) {
		return nil, err
	}
	applied := store.InEffect(log)
	for _, f := range files {
		state := State{File: f.up.path}
		if at := slices.IndexFunc(applied, func(m store.Migration) bool { return m.Version == f.version }); at >= 0 {
			state.AppliedAt = applied[at].AppliedAt
		}
		states = append(states, state)
	}
	_, err = pending(files, applied)
	return states, err
}

// explain names the file and line of a statement that failed.
func (s *script) explain(statement sqlscript.Statement, err error) error {
	line, hint := statement.Line, "mend the file and run it again"
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		text := []rune(s.text(statement))
		line += strings.Count(string(text[:min(int(server.Position), len(text))]), "\n")
	}
	switch postgres.Code(err) {
	case postgres.LockNotAvailable:
		hint = "run it again when the table is less busy, or raise --lock-timeout"
	case postgres.Deadlock:
		hint = "run it again; if it writes to a table and then alters it, LOCK the table first"
	}
	outcome := "this migration has changed nothing; "
	if s.alone && statement.Is("DROP") {
		outcome = "the index may be left invalid, so that no query uses it; "
	}
	return fault.Fix(fmt.Errorf("%s, line %d: %w%s", s.path, line, err, postgres.Detail(err)), outcome+hint)
}
