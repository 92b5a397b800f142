// Package parked reads and removes the transactions of workers that main could not apply.
package parked

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
)

// Transaction is one that is parked.
type Transaction struct {
	ID    int64     `json:"id"`
	Node  string    `json:"node"`
	At    time.Time `json:"at"`
	Cause string    `json:"cause"`
}

// List returns them, oldest first.
func List(ctx context.Context, conn *pgx.Conn) ([]Transaction, error) {
	rows, _ := conn.Query(ctx, "SELECT id, split_part(origin, '@', 1), at, cause FROM walpipe.parked ORDER BY id")
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Transaction])
}

func notFound(id int64) error {
	return fault.Fixf("`schemactl parked list` shows those that are", "no transaction %d is parked", id)
}

// Show writes one as lines. They have no position, so pgapply takes them as an operator's own.
func Show(ctx context.Context, conn *pgx.Conn, id int64, out io.Writer) error {
	rows, _ := conn.Query(ctx, "SELECT lines FROM walpipe.parked_lines WHERE parked = $1 ORDER BY part", id)
	var lines []byte
	start := format.AppendBegin(nil, &format.Header{}, &format.Stamp{})
	tag, err := pgx.ForEachRow(rows, []any{&lines}, func() error {
		_, err := fmt.Fprintf(out, "%s%s", start, lines)
		start = nil
		return err
	})
	if err != nil || tag.RowsAffected() == 0 {
		return cmp.Or(err, notFound(id))
	}
	_, err = out.Write(format.AppendCommit(nil, &format.Header{}, 0))
	return err
}

// Discard removes one for good. It fails if that is not parked, so two retries of it cannot both commit.
func Discard(ctx context.Context, conn *pgx.Conn, id int64) error {
	tag, err := conn.Exec(ctx, "WITH lines AS (DELETE FROM walpipe.parked_lines WHERE parked = $1) DELETE FROM walpipe.parked WHERE id = $1", id)
	if err == nil && tag.RowsAffected() == 0 {
		return notFound(id)
	}
	return err
}

// Applied is Discard for one that the open transaction has applied as it is. That is refused while
// one that it builds on is not applied: its updates and deletes would meet somebody else's rows.
func Applied(ctx context.Context, conn *pgx.Conn, id int64) error {
	var blocked bool
	err := conn.QueryRow(ctx, `WITH this AS (SELECT origin, position, builds_on <> '{}' AS blocked FROM walpipe.parked WHERE id = $1),
		freed AS (UPDATE walpipe.parked p SET builds_on = array_remove(builds_on, this.position) FROM this WHERE p.origin = this.origin AND this.position = ANY (builds_on))
		SELECT coalesce(bool_or(blocked), false) FROM this`, id).Scan(&blocked)
	if err != nil || blocked {
		return cmp.Or(err, fault.Fixf("retry that one first; if it was mended or discarded, mend this one too", "it builds on a parked transaction that has not been applied as it is"))
	}
	return Discard(ctx, conn, id)
}
