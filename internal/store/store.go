// Package store is walpipe's own tables, in the schema walpipe.
package store

import (
	"context"
	"embed"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
)

// Schema is where walpipe's tables live.
const Schema = "walpipe"

// IsLocal reports whether a table describes only the node that it is on.
func IsLocal(name pattern.Name) bool {
	return name.Schema == Schema && (name.Table == "version" || name.Table == "position")
}

// upgrades take the schema from each version to the next. A released one is never edited.
//
//go:embed sql/[0-9]*.sql
var upgrades embed.FS

// Install creates the schema or brings it up to date.
func Install(ctx context.Context, conn *pgx.Conn) error {
	files, err := fs.Glob(upgrades, "sql/*")
	if err != nil {
		return err
	}
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		version, err := lockVersion(ctx, tx)
		if err != nil || version == len(files) {
			return err
		}
		if version > len(files) {
			return fault.Fixf("upgrade walpipe", "schema walpipe has version %d, and this release knows up to %d", version, len(files))
		}
		for _, file := range files[version:] {
			sql, err := upgrades.ReadFile(file)
			if err == nil {
				_, err = tx.Exec(ctx, string(sql))
			}
			if err != nil {
				return err
			}
		}
		_, err = tx.Exec(ctx, "UPDATE walpipe.version SET version = $1", len(files))
		return err
	})
	if postgres.Code(err) == postgres.InsufficientPrivilege {
		return fault.Fix(fmt.Errorf("set up schema walpipe: %w", err),
			"grant the role CREATE on the database, or CREATE SCHEMA walpipe AUTHORIZATION that role (docs/privileges.md)")
	}
	return err
}

// lockVersion keeps other installers out until the transaction ends.
func lockVersion(ctx context.Context, tx pgx.Tx) (version int, err error) {
	if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1, 0)", installLocks); err != nil {
		return 0, err
	}
	var hasSchema, hasTables bool
	err = tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'walpipe'),
		EXISTS (SELECT FROM pg_tables WHERE schemaname = 'walpipe' AND tablename = 'version')`).Scan(&hasSchema, &hasTables)
	switch {
	case err != nil:
	case hasTables:
		err = tx.QueryRow(ctx, "SELECT version FROM walpipe.version").Scan(&version)
	case !hasSchema:
		_, err = tx.Exec(ctx, "CREATE SCHEMA walpipe")
	}
	return version, err
}

// The classes of walpipe's advisory locks. The first spells "walp".
const (
	installLocks int32 = 0x77616c70 + iota
	originLocks
)
