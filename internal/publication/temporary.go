package publication

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"

	"github.com/jackc/pgx/v5"
)

// TemporaryPrefix starts the name of every slot that ends with its session.
const TemporaryPrefix = "walpipe_tmp_"

// TemporaryName names a slot and publication that belong to the server process with this id.
func TemporaryName(pid uint32) string {
	return fmt.Sprintf("%s%d_%s", TemporaryPrefix, pid, strings.ToLower(rand.Text()[:8]))
}

// Sweep drops the temporary publications of runs that were killed, as far as the role owns them.
func Sweep(ctx context.Context, conn *pgx.Conn) (swept int, err error) {
	rows, _ := conn.Query(ctx, `SELECT pubname FROM pg_publication
		WHERE starts_with(pubname, $1) AND starts_with(obj_description(oid, 'pg_publication'), $2)
		  AND pg_has_role(pubowner, 'USAGE') AND NOT pg_is_in_recovery()
		  AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid::text = split_part(pubname, '_', 3))
		  AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = pubname)`, TemporaryPrefix, commentPrefix)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, name := range names {
		if err := (&Managed{Slot: name}).Drop(ctx, conn); err != nil {
			return 0, err
		}
		slog.Info("dropped a publication that a killed pgcapture left behind", "publication", name)
	}
	return len(names), err
}
