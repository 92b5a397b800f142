package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Migration is a row of walpipe.migration: one run of one file.
type Migration struct {
	ID      int
	Version int64
	Name    string
	Down    bool
	SQL     string
	// PreviousChecksum is that of the migration whose ID is one less.
	Checksum, PreviousChecksum string
	AppliedAt                  time.Time
}

func (m Migration) String() string {
	direction := "up"
	if m.Down {
		direction = "down"
	}
	return fmt.Sprintf("%03d_%s (%s)", m.Version, m.Name, direction)
}

// Checksum is how a migration's SQL is recognized.
func Checksum(sql string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(sql))) }

// Migrations returns the log from an ID on.
func Migrations(ctx context.Context, conn *pgx.Conn, fromID int) ([]Migration, error) {
	rows, _ := conn.Query(ctx, `SELECT id, version, name, down, sql, checksum, previous_checksum, applied_at
		FROM walpipe.migration WHERE id >= $1 ORDER BY id`, fromID)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Migration])
}

// SaveMigration queues the statement that adds to the log.
func SaveMigration(batch *pgx.Batch, m Migration) {
	batch.Queue("INSERT INTO walpipe.migration VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
		m.ID, m.Version, m.Name, m.Down, m.SQL, m.Checksum, m.PreviousChecksum, m.AppliedAt)
}

// InEffect returns the migrations of a whole log that have not been taken back, oldest first.
func InEffect(log []Migration) (stack []Migration) {
	for _, m := range log {
		if m.Down && len(stack) > 0 {
			stack = stack[:len(stack)-1]
		} else {
			stack = append(stack, m)
		}
	}
	return stack
}

// SchemaVersion is the number of the last migration in effect, or 0.
func SchemaVersion(log []Migration) int64 {
	if stack := InEffect(log); len(stack) > 0 {
		return stack[len(stack)-1].Version
	}
	return 0
}
