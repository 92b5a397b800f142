package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// WorkerRecord is what main knows of the newest incarnation of a worker.
type WorkerRecord struct {
	Origin, Name string
	HeardAt      time.Time
	Gap, Fork    string
	Parked       int64
	// Report and Integrity are the worker's own JSON, or nil.
	Report, Integrity []byte
}

// Workers lists them by name.
func Workers(ctx context.Context, conn *pgx.Conn) ([]WorkerRecord, error) {
	rows, _ := conn.Query(ctx, `SELECT DISTINCT ON (name) origin, name, heard_at, coalesce(gap, ''), coalesce(fork, ''), coalesce(parked, 0), report, integrity
		FROM walpipe.worker, split_part(origin, '@', 1) name
		LEFT JOIN (SELECT split_part(origin, '@', 1), count(*) FROM walpipe.parked GROUP BY 1) p (name, parked) USING (name)
		WHERE NOT retired ORDER BY name, heard_at DESC`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[WorkerRecord])
}

// Retire takes a worker out of Workers until main hears from it again. It returns false if there is no such worker.
func Retire(ctx context.Context, conn *pgx.Conn, name string) (bool, error) {
	tag, err := conn.Exec(ctx, "UPDATE walpipe.worker SET retired = true WHERE split_part(origin, '@', 1) = $1", name)
	return tag.RowsAffected() > 0, err
}
