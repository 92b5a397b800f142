// Package outbox sets a worker up to record its own writes: triggers, and its blocks of the sequences.
package outbox

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

//go:embed sql/layouts.sql
var layoutsQuery string

// Triggers fire in the order of their names, and a change is best recorded before any other trigger reacts to it.
const writeTrigger, truncateTrigger = "!walpipe_write", "!walpipe_truncate"

// Layout is what the records of one table mean. It is stored in walpipe.layout.
type Layout struct {
	pattern.Name
	Columns []Column
	Key     []string
}

// Column is one field of a record.
type Column struct {
	Name, Type string
	OID        uint32
	Generated  bool
}

// Table is one of the database's tables as it is now.
type Table struct {
	OID uint32
	Layout
	// Triggers maps the name of each of walpipe's to its function.
	Triggers map[string]string
}

// Tables describes them all.
func Tables(ctx context.Context, conn *pgx.Conn) ([]Table, error) {
	rows, _ := conn.Query(ctx, layoutsQuery)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Table])
}

// Align gives a worker's tables the triggers that the topology calls for: one that records, on those
// that it may write; one that refuses, on the other replicated ones; one that notes a write, on those that
// are replicated no longer. It changes only what differs.
func Align(ctx context.Context, conn *pgx.Conn, node store.Node, restoring bool) error {
	routing, err := LoadRouting(ctx, conn, node)
	if err != nil {
		return err
	}
	tables, err := Tables(ctx, conn)
	if err != nil {
		return err
	}
	var writable []uint32
	var received []Table
	for _, t := range tables {
		wanted := map[string]string{}
		route, replicated := routing.Routes[t.Name]
		if replicated {
			wanted[writeTrigger], wanted[truncateTrigger] = "refuse", "refuse"
			if route.Writable && routing.Gets(t.Name) && len(t.Key) > 0 {
				if wanted[writeTrigger], err = recorder(ctx, conn, t); err != nil {
					return err
				}
				writable = append(writable, t.OID)
			}
		} else if len(t.Triggers) > 0 {
			wanted[writeTrigger] = "note_local_rows"
		}
		if err := alignTriggers(ctx, conn, t, wanted); err != nil {
			return fmt.Errorf("set up the triggers of %s: %w", t.Name, err)
		}
		if replicated && len(t.Triggers) == 0 && !restoring {
			if err := noteLocalRows(ctx, conn, t); err != nil {
				return err
			}
		}
		if replicated && routing.Gets(t.Name) {
			received = append(received, t)
		}
	}
	if err := checkNoLocalRows(ctx, conn, received); err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, dropUnused); err != nil {
		return err
	}
	return takeBlocks(ctx, conn, writable, node.Incarnation)
}

// Replacing a trigger waits for its table's writers, so no uncommitted record is left without its layout.
const dropUnused = `DO $$ DECLARE unused int; BEGIN
	FOR unused IN SELECT id FROM walpipe.layout l WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = to_regproc('walpipe.record_' || l.id))
		AND NOT EXISTS (SELECT FROM walpipe.outbox o WHERE o.relation = l.relation AND o.layout = l.id)
	LOOP
		EXECUTE 'DROP FUNCTION IF EXISTS walpipe.record_' || unused;
		DELETE FROM walpipe.layout WHERE id = unused;
	END LOOP; END $$`

// CheckRecording fails, on a worker, if somebody has disabled or dropped the trigger of a table that workers write.
func CheckRecording(ctx context.Context, conn *pgx.Conn) error {
	var tables *string
	if err := conn.QueryRow(ctx, `SELECT string_agg(c.oid::regclass::text, ', ' ORDER BY c.oid) FROM walpipe.topology
		JOIN pg_namespace n ON nspname = schema_name JOIN pg_class c ON relnamespace = n.oid AND relname = table_name
		WHERE writable AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = $1 AND tgenabled IN ('O', 'A'))`, writeTrigger).
		Scan(&tables); err != nil || tables == nil {
		return err
	}
	return fault.Fixf("ALTER TABLE … ENABLE TRIGGER "+postgres.Ident(writeTrigger)+", or if it is gone, migrate the schema on main; `schemactl verify` shows what main has missed",
		"writes do not reach main, since walpipe's trigger is disabled or gone: %s", *tables)
}

func alignTriggers(ctx context.Context, conn *pgx.Conn, t Table, wanted map[string]string) error {
	events := map[string]string{
		writeTrigger:    "AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW",
		truncateTrigger: "BEFORE TRUNCATE ON %s",
	}
	var statements []string
	for name, event := range events {
		if function, exists := t.Triggers[name]; exists && wanted[name] == "" {
			statements = append(statements, "DROP TRIGGER "+postgres.Ident(name)+" ON "+postgres.Table(t.Name))
		} else if function != wanted[name] {
			statements = append(statements, "CREATE OR REPLACE TRIGGER "+postgres.Ident(name)+" "+fmt.Sprintf(event, postgres.Table(t.Name))+" EXECUTE FUNCTION walpipe."+wanted[name]+"()")
		}
	}
	if len(statements) == 0 {
		return nil
	}
	return conn.PgConn().Exec(ctx, strings.Join(statements, "; ")).Close()
}
