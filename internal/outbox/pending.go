package outbox

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
)

// IsPending is the condition that a key, as text, has a write in the outbox.
func IsPending(table uint32, key string) string {
	return fmt.Sprintf(`(EXISTS (SELECT FROM walpipe.outbox WHERE relation = %d::oid AND key = %s OFFSET 0)
		OR EXISTS (SELECT FROM walpipe.outbox WHERE relation = %[1]d::oid AND old_key = %[2]s OFFSET 0))`, table, key)
}

// RemovePendingRows deletes the rows whose key is pending, in the chosen tables. The session must be in replica mode.
func RemovePendingRows(ctx context.Context, conn *pgx.Conn, chosen func(pattern.Name) bool) (removed int64, err error) {
	tables, err := Tables(ctx, conn)
	for _, t := range tables {
		if len(t.Triggers) > 0 && len(t.Key) > 0 && chosen(t.Name) {
			tag, err := conn.Exec(ctx, fmt.Sprintf("DELETE FROM ONLY %s t WHERE EXISTS (SELECT FROM walpipe.outbox WHERE relation = %d::oid) AND %s",
				postgres.Table(t.Name), t.OID, IsPending(t.OID, t.KeyText("t"))))
			if removed += tag.RowsAffected(); err != nil {
				return 0, err
			}
		}
	}
	return removed, err
}
