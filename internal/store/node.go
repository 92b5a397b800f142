package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
)

// Role is what a database is to its fleet.
type Role string

// The roles. A database without the schema walpipe is Plain too.
const (
	Plain     Role = "plain"
	Main      Role = "main"
	Restoring Role = "restoring"
	Worker    Role = "worker"
)

// Node is this database.
type Node struct {
	Role Role
	// Name and Incarnation tell workers apart, and one worker from its own replacement.
	Name, Incarnation string
	// Main is the only origin that a worker takes.
	Main string
	// Filter is that of the worker's snapshot: it ignores the other tables.
	Filter pattern.Filter
}

// NewIncarnation returns a name that no other life of a node has.
func NewIncarnation() string { return strings.ToLower(rand.Text()[:16]) }

// Origin names the lines that come from the node's outbox.
func (n Node) Origin() string { return cmp.Or(n.Name, "outbox") + "@" + n.Incarnation }

// ReadNode changes nothing, and works without the schema.
func ReadNode(ctx context.Context, conn *pgx.Conn) (Node, error) {
	node, installed := Node{Role: Plain}, false
	err := conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'walpipe' AND tablename = 'node')").Scan(&installed)
	if err == nil && installed {
		err = conn.QueryRow(ctx, "SELECT role, name, incarnation, main, filter FROM walpipe.node").
			Scan(&node.Role, &node.Name, &node.Incarnation, &node.Main, &node.Filter)
	}
	if err == nil && node.Role == Restoring {
		err = fault.Fixf("let it finish; if it was interrupted, drop the database, create it empty and restore again",
			"the restore of this database has not finished")
	}
	return node, err
}

// SaveNode needs the schema.
func SaveNode(ctx context.Context, conn *pgx.Conn, n Node) error {
	_, err := conn.Exec(ctx, "UPDATE walpipe.node SET role = $1, name = $2, incarnation = $3, main = $4, filter = $5",
		n.Role, n.Name, n.Incarnation, n.Main, n.Filter)
	return err
}

// Lock makes changes to a fleet wait for one another, until the connection closes. Snapshots share it.
func Lock(ctx context.Context, conn *pgx.Conn, shared bool) error {
	suffix := ""
	if shared {
		suffix = "_shared"
	}
	// Waiting inside a statement would hold a snapshot, and CREATE INDEX CONCURRENTLY in the lock's holder would wait for it.
	for said := false; ; said = true {
		var locked bool
		if err := conn.QueryRow(ctx, "SELECT pg_try_advisory_lock"+suffix+"($1, 0)", fleetLocks).Scan(&locked); err != nil || locked {
			return err
		}
		if !said {
			slog.Info("waiting for another reconcile, migration, resync or snapshot to end")
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// Unlock gives back all that Lock has taken.
func Unlock(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, "SELECT pg_advisory_unlock_all()")
	return err
}
