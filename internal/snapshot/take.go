package snapshot

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/fleet"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
)

//go:embed sql/catalog.sql
var catalogQuery string

// TakeConfig is the command line of `schemactl snapshot`.
type TakeConfig struct {
	Path string `arg:"" help:"Directory to create."`
	Slot string `default:"walpipe" help:"Slot whose stream the workers will follow. It is created, with its publication, if it is missing."`
	publication.Flags
	Jobs int `default:"4" help:"How many tables to dump at once."`
}

// Validate is called by the flag parser.
func (c *TakeConfig) Validate() error { return checkJobs(c.Jobs) }

// Take dumps the database behind conn, which dsn names too, and returns a summary.
func Take(ctx context.Context, conn *pgx.Conn, dsn string, config TakeConfig) (string, error) {
	choice, err := config.Choice()
	if err := cmp.Or(err, publication.CheckSlotName(config.Slot)); err != nil {
		return "", err
	}
	pgDump, err := findTool(ctx, "pg_dump", postgres.Version(conn.PgConn()))
	if err := cmp.Or(err, checkDirectory(config.Path)); err != nil {
		return "", err
	}
	m := &manifest{DumpVersion: pgDump.version}
	managed, slot, err := preparePublication(ctx, conn, config.Slot, choice)
	if err != nil {
		return "", err
	}
	if managed.Choice.IsMain() {
		m.Filter = choice.Filter
	}
	// The exported snapshot lasts while this connection stays open and silent.
	exporter, err := postgres.ConnectReplication(ctx, &conn.Config().Config)
	if err != nil {
		return "", err
	}
	defer postgres.Close(exporter)
	name, err := m.export(ctx, exporter, config.Slot, slot != nil)
	if err != nil {
		return "", err
	}
	_ = managed.Amend(ctx, conn, func(n *publication.Notes) { // a role that may not has added no table, and pgcapture's hint covers the rest
		if n.Dumped = m.Position.Position; n.Owes(n.Dumped) {
			n.MayHave(n.Added...)
		}
	})
	args, err := m.describe(ctx, conn, name, managed)
	if err == nil {
		err = startDirectory(config.Path)
	}
	if err != nil {
		return "", err
	}
	args = append(args, "--format=directory", "--file="+filepath.Join(config.Path, dumpName), fmt.Sprint("--jobs=", config.Jobs), "--snapshot="+name,
		"--exclude-schema=walpipe", "--no-publications", "--no-subscriptions", "--no-tablespaces")
	if err := pgDump.run(ctx, dsn, conn.Config(), len(m.Tables), args...); err != nil {
		return "", err
	}
	return fmt.Sprintf("snapshot of %d tables at %s of %s, schema version %d", len(m.Tables), m.Position.Position, m.Position.Origin, m.SchemaVersion),
		m.write(config.Path)
}

func preparePublication(ctx context.Context, conn *pgx.Conn, name string, choice publication.Choice) (*publication.Managed, *publication.Slot, error) {
	if _, err := publication.CheckServer(ctx, conn); err != nil {
		return nil, nil, err
	}
	if main, err := fleet.Open(ctx, conn); err != nil {
		return nil, nil, err
	} else if main != nil && name != publication.MainSlot {
		return nil, nil, fault.Fixf("leave out --slot", "this database is a main, whose workers follow the slot %s, not %s", publication.MainSlot, name)
	}
	// A migration that rewrote a table between the snapshot and pg_dump's locks would empty it.
	if err := cmp.Or(store.Lock(ctx, conn, true), store.InstallTrusted(ctx, conn)); err != nil {
		return nil, nil, err
	}
	managed, err := publication.Load(ctx, conn, name)
	if err != nil {
		return nil, nil, err
	}
	slot, err := publication.FindSlot(ctx, conn, name)
	if err == nil && slot != nil {
		err = cmp.Or(slot.CheckValid(), managed.CheckOlderThanSlot())
	}
	if err != nil {
		return nil, nil, err
	}
	if managed.Choice.IsMain() {
		tables, err := publication.Tables(ctx, conn)
		return managed, slot, cmp.Or(err, choice.CheckPatterns(tables))
	}
	return managed, slot, managed.Update(ctx, conn, choice)
}

// export fixes the position, and returns the name of the snapshot that sees exactly what it covers.
func (m *manifest) export(ctx context.Context, conn *pgconn.PgConn, slot string, slotExists bool) (string, error) {
	history, err := postgres.ReadHistory(ctx, conn)
	if err != nil {
		return "", err
	}
	m.Position, m.Taken = format.Stamp{Origin: history.Origin(slot), Timeline: history.Timeline}, time.Now().UTC()
	if slotExists {
		slot = publication.TemporaryName(conn.PID())
	} else {
		slog.Info("creating a slot; it keeps WAL until pgcapture reads it, or `schemactl cleanup` drops it", "slot", slot)
	}
	created, err := pglogrepl.CreateReplicationSlot(ctx, conn, postgres.Ident(slot), "pgoutput",
		pglogrepl.CreateReplicationSlotOptions{Temporary: slotExists, SnapshotAction: "EXPORT_SNAPSHOT"})
	if err != nil {
		return "", publication.Explain(fmt.Errorf("create slot %s: %w", slot, err))
	}
	m.Position.Position, err = format.ParseLSN(created.ConsistentPoint)
	return created.SnapshotName, err
}

// describe fills the manifest from the snapshot, and returns the arguments that leave out the rows of tables that are not replicated.
func (m *manifest) describe(ctx context.Context, conn *pgx.Conn, snapshot string, managed *publication.Managed) (args []string, err error) {
	begin := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT " + postgres.Literal(snapshot)
	err = pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, func(pgx.Tx) error {
		plan, err := managed.Plan(ctx, conn, false)
		if err != nil {
			return err
		}
		for _, t := range plan.Tables {
			if t.WasTreated != publication.LeftOut && m.Filter.Match(t.Names()...) || t.OfExtension {
				m.Tables = append(m.Tables, table{t.Name, t.OID})
			} else if !t.Partitioned {
				args = append(args, "--exclude-table-data="+postgres.Table(t.Name))
			}
		}
		var catalog []byte
		if err := conn.QueryRow(ctx, catalogQuery).Scan(&catalog); err != nil {
			return err
		}
		if m.Migrations, err = store.Migrations(ctx, conn, 0); err != nil {
			return err
		}
		routes, err := store.Routes(ctx, conn)
		if m.SchemaVersion = store.SchemaVersion(m.Migrations); managed.Choice.IsMain() {
			m.Routes = slices.Collect(maps.Values(routes))
		}
		return cmp.Or(err, json.Unmarshal(catalog, m))
	})
	return args, err
}

// checkDirectory allows a missing or empty directory, or what an interrupted snapshot left.
func checkDirectory(path string) error {
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return nil
	}
	if _, statErr := os.Stat(filepath.Join(path, unfinishedName)); err != nil || statErr == nil {
		return err
	}
	return fault.Fixf("name a new directory", "%s is not empty", path)
}

func startDirectory(path string) error {
	if err := cmp.Or(os.MkdirAll(path, 0o700), os.WriteFile(filepath.Join(path, unfinishedName), nil, 0o600)); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(path, dumpName))
}
