package admin

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/migrate"
	"github.com/walpipe/walpipe/internal/store"
)

type migrations struct {
	New    newMigration    `cmd:"" help:"Write the empty files of the next migration."`
	Up     migrateUp       `cmd:"" help:"Run the migrations that have not been applied."`
	Down   migrateDown     `cmd:"" help:"Take back the last migration."`
	Status migrationStatus `cmd:"" help:"List the migrations, and when each was applied."`
}

type newMigration struct {
	Dir  string   `arg:"" help:"Directory of migrations."`
	Name []string `arg:"" optional:"" help:"A few words for the files' name."`
}

func (n *newMigration) Run() error {
	paths, err := migrate.New(n.Dir, strings.Join(n.Name, " "))
	return printSummary(strings.Join(paths, "\n"), err)
}

type migrationFlags struct {
	Dir         string        `arg:"" type:"existingdir" help:"Directory of migrations."`
	LockTimeout time.Duration `default:"5s" help:"How long a statement may wait for a lock, on main and on workers; 0 is for ever."`
}

func (f migrationFlags) run(ctx context.Context, root *Commands, direction func(*migrate.Migrator, context.Context) error) error {
	return root.withDatabase(ctx, func(conn *pgx.Conn) error {
		count := 0
		err := direction(&migrate.Migrator{Conn: conn, Files: os.DirFS(f.Dir), LockTimeout: f.LockTimeout, Done: func(m store.Migration) {
			count++
			fmt.Println("applied", m)
		}}, ctx)
		if err == nil && count == 0 {
			fmt.Println("nothing to apply")
		}
		return err
	})
}

type migrateUp struct{ migrationFlags }

func (m *migrateUp) Run(ctx context.Context, root *Commands) error {
	return m.run(ctx, root, (*migrate.Migrator).Up)
}

type migrateDown struct{ migrationFlags }

func (m *migrateDown) Run(ctx context.Context, root *Commands) error {
	return m.run(ctx, root, (*migrate.Migrator).Down)
}

type migrationStatus struct {
	Dir string `arg:"" type:"existingdir" help:"Directory of migrations."`
}

func (m *migrationStatus) Run(ctx context.Context, root *Commands) error {
	return root.withDatabase(ctx, func(conn *pgx.Conn) error {
		states, err := migrate.Status(ctx, conn, os.DirFS(m.Dir))
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		for _, s := range states {
			state := "pending"
			if !s.AppliedAt.IsZero() {
				state = "applied " + s.AppliedAt.UTC().Format(time.RFC3339)
			}
			fmt.Fprintf(table, "%s\t%s\n", s.File, state)
		}
		return cmp.Or(err, table.Flush())
	})
}
