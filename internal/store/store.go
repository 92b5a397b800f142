// Package store is walpipe's own tables, in the schema walpipe.
package store

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
)

// Schema is where walpipe's tables live.
const Schema = format.OwnSchema

// upgrades take the schema from each version to the next. A released one is never edited.
//
//go:embed sql/[0-9]*.sql
var upgrades embed.FS

//go:embed sql/protect.sql
var protect string

// Install creates the schema or brings it up to date, inside the open transaction if there is one.
func Install(ctx context.Context, conn *pgx.Conn) error {
	files, err := fs.Glob(upgrades, "sql/*")
	if err != nil {
		return err
	}
	err = postgres.Atomically(ctx, conn, func() error {
		version, err := lockVersion(ctx, conn)
		if err != nil || version == len(files) {
			return err
		}
		if version > len(files) {
			return fault.Fixf("upgrade walpipe", "schema walpipe has version %d, and this release knows up to %d", version, len(files))
		}
		for _, file := range files[version:] {
			sql, err := upgrades.ReadFile(file)
			if err == nil {
				_, err = conn.Exec(ctx, string(sql))
			}
			if err != nil {
				return err
			}
		}
		_, err = conn.Exec(ctx, protect+fmt.Sprintf("UPDATE walpipe.version SET version = %d", len(files)))
		return err
	})
	if postgres.Code(err) == postgres.InsufficientPrivilege {
		return fault.Fix(fmt.Errorf("set up schema walpipe: %w", err),
			"grant the role CREATE on the database, or CREATE SCHEMA walpipe AUTHORIZATION that role (docs/privileges.md)")
	}
	return err
}

// InstallTrusted is Install for a database whose workers will obey the schema's rows, so no ordinary role may own it.
func InstallTrusted(ctx context.Context, conn *pgx.Conn) error {
	var owner string
	err := conn.QueryRow(ctx, `SELECT rolname FROM pg_namespace JOIN pg_roles r ON r.oid = nspowner
		WHERE nspname = 'walpipe' AND NOT rolreplication AND NOT pg_has_role(rolname, current_user, 'MEMBER')`).Scan(&owner)
	if errors.Is(err, pgx.ErrNoRows) {
		return Install(ctx, conn)
	}
	return cmp.Or(err, fault.Fixf("connect as that role if it is walpipe's own; otherwise drop the schema",
		"schema walpipe belongs to the ordinary role %s, which could make workers run its SQL", owner))
}

// IsMissing reports whether a query failed because the schema has not been installed.
func IsMissing(err error) bool {
	return postgres.Code(err) == postgres.UndefinedTable || postgres.Code(err) == "3F000"
}

// lockVersion keeps other installers out until the transaction ends.
func lockVersion(ctx context.Context, conn *pgx.Conn) (version int, err error) {
	if _, err := conn.Exec(ctx, "SELECT pg_advisory_xact_lock($1, 0)", installLocks); err != nil {
		return 0, err
	}
	var hasSchema, hasTables bool
	err = conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'walpipe'),
		EXISTS (SELECT FROM pg_tables WHERE schemaname = 'walpipe' AND tablename = 'version')`).Scan(&hasSchema, &hasTables)
	switch {
	case err != nil:
	case hasTables:
		if err = conn.QueryRow(ctx, "SELECT version FROM walpipe.version").Scan(&version); errors.Is(err, pgx.ErrNoRows) {
			err = fault.Fixf("DROP SCHEMA walpipe CASCADE; pg_dump's --exclude-schema=walpipe leaves it out", "schema walpipe was copied here without its rows")
		}
	case !hasSchema:
		_, err = conn.Exec(ctx, "CREATE SCHEMA walpipe")
	}
	return version, err
}

// The classes of walpipe's advisory locks. The first spells "walp".
const (
	installLocks int32 = 0x77616c70 + iota
	originLocks
	fleetLocks
	SlotLocks
)
