package outbox

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
)

// noteLocalRows is for a table that joins the topology for the first time. Any rows there are the worker's own, unless
// this transaction has made the table. A system column's catalog row tells that, since no rename touches it.
func noteLocalRows(ctx context.Context, conn *pgx.Conn, t Table) error {
	_, err := conn.Exec(ctx, "INSERT INTO walpipe.local_rows SELECT attrelid FROM pg_attribute WHERE attrelid = $1::oid AND attname = 'ctid' AND age(xmin) > 0 AND "+hasRows(t), t.OID)
	return err
}

// checkNoLocalRows keeps main's rows from replacing those that the worker wrote while a table was not replicated.
// It must follow the change of the tables' triggers, which waits for their writers.
func checkNoLocalRows(ctx context.Context, conn *pgx.Conn, received []Table) error {
	var written []uint32
	if err := conn.QueryRow(ctx, "SELECT array(SELECT relation::oid FROM walpipe.local_rows)").Scan(&written); err != nil {
		return err
	}
	for _, t := range received {
		if !slices.Contains(written, t.OID) {
			continue
		}
		var occupied bool
		if err := conn.QueryRow(ctx, "WITH forgotten AS (DELETE FROM walpipe.local_rows WHERE relation = $1::oid) SELECT "+hasRows(t), t.OID).Scan(&occupied); err != nil {
			return err
		} else if occupied {
			return fault.Fixf("copy them elsewhere, empty the table (if that is refused, under session_replication_role = replica), and start again",
				"%s joins the topology, and main's rows would replace those that this worker has written there", t.Name)
		}
	}
	return nil
}

func hasRows(t Table) string { return "EXISTS (SELECT FROM ONLY " + postgres.Table(t.Name) + ")" }
