package publication

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
)

// carryOut changes what differs from the plan, and nothing if all is as planned.
func (m *Managed) carryOut(ctx context.Context, conn *pgx.Conn, p *Plan) error {
	if err := p.checkKeyless(m.Choice); err != nil {
		return err
	}
	statements, added, err := m.membershipChanges(ctx, conn, p)
	if err != nil {
		return err
	}
	if !m.Exists {
		statements = append(m.creation(conn), statements...)
	}
	if m.Comment() != m.stored {
		statements = append(statements, "COMMENT ON PUBLICATION "+postgres.Ident(m.Slot)+" IS "+postgres.Literal(m.Comment()))
	}
	if p.notes != nil {
		statements = append(statements, m.storeNotes(*p.notes))
	}
	if len(statements)+len(p.MadeFull) == 0 {
		return nil
	}
	if err := m.checkRights(ctx, conn, append(added, p.MadeFull...)); err != nil {
		return err
	}
	for _, t := range p.MadeFull {
		if err := withShortLocks(ctx, conn, "ALTER TABLE ONLY "+postgres.Table(t.Name)+" REPLICA IDENTITY FULL"); err != nil {
			return fmt.Errorf("set the replica identity of %s: %w", t, err)
		}
	}
	if err := withShortLocks(ctx, conn, statements...); err != nil {
		return fmt.Errorf("set up publication %s: %w", m.Slot, err)
	}
	m.Exists, m.stored = true, m.Comment()
	return nil
}

func (m *Managed) creation(conn *pgx.Conn) []string {
	names, generated := m.Names(), ""
	if postgres.Version(conn.PgConn()) >= 18 {
		generated = ", publish_generated_columns = stored" // or REPLICA IDENTITY FULL makes updates fail
	}
	return []string{
		"CREATE PUBLICATION " + postgres.Ident(names[0]) + " WITH (publish = 'insert, update, delete, truncate'" + generated + ")",
		"CREATE PUBLICATION " + postgres.Ident(names[1]) + " WITH (publish = 'insert, truncate'" + generated + ")",
		m.storeNotes(Notes{}),
	}
}

func (m *Managed) membershipChanges(ctx context.Context, conn *pgx.Conn, p *Plan) (statements []string, added []*Table, err error) {
	for i, how := range []Treatment{Whole, InsertsOnly} {
		publication := m.Names()[i]
		rows, _ := conn.Query(ctx, `SELECT n.nspname, c.relname FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
			JOIN pg_class c ON c.oid = r.prrelid JOIN pg_namespace n ON n.oid = c.relnamespace WHERE p.pubname = $1`, publication)
		present, err := pgx.CollectRows(rows, pgx.RowToStructByPos[pattern.Name])
		if err != nil {
			return nil, nil, err
		}
		surplus := map[pattern.Name]bool{}
		for _, name := range present {
			surplus[name] = true
		}
		var add, drop []string
		for _, t := range p.listed[how] {
			if !surplus[t.Name] {
				add, added = append(add, "ONLY "+postgres.Table(t.Name)), append(added, t)
			}
			delete(surplus, t.Name)
		}
		for name := range surplus {
			drop = append(drop, "ONLY "+postgres.Table(name))
		}
		for verb, names := range map[string][]string{"ADD": add, "DROP": drop} {
			if len(names) > 0 {
				statements = append(statements, "ALTER PUBLICATION "+postgres.Ident(publication)+" "+verb+" TABLE "+strings.Join(names, ", "))
			}
		}
	}
	return statements, added, nil
}

func (m *Managed) checkRights(ctx context.Context, conn *pgx.Conn, changed []*Table) error {
	var standby, mayCreate bool
	var database, role string
	err := conn.QueryRow(ctx, `SELECT pg_is_in_recovery(), has_database_privilege(current_database(), 'CREATE'),
		quote_ident(current_database()), quote_ident(current_user)`).Scan(&standby, &mayCreate, &database, &role)
	foreign := slices.Compact(where(changed, func(t *Table) bool { return !t.owned }))
	switch {
	case err != nil:
		return err
	case standby:
		return fault.Fixf("create a publication on the primary, and name it with --publication",
			"the server is a standby, where publication %s cannot be created or changed", m.Slot)
	case !m.Exists && !mayCreate:
		return fault.Fixf("GRANT CREATE ON DATABASE "+database+" TO "+role+", or name an existing publication with --publication",
			"role %s may not create a publication", role)
	case len(foreign) > 0:
		return fault.Fixf("run as their owner or a member of that role, --exclude them, or name an existing publication with --publication",
			"only its owner can publish a table, and role %s does not own %s", role, List(foreign))
	}
	return nil
}

// withShortLocks runs one transaction that gives up, to be tried again, rather than keep the application queued behind it.
func withShortLocks(ctx context.Context, conn *pgx.Conn, statements ...string) error {
	if conn.PgConn().TxStatus() == 'I' { // else the open transaction has its own limit
		statements = append([]string{"SET LOCAL lock_timeout = '2s'"}, statements...)
	}
	return conn.PgConn().Exec(ctx, strings.Join(statements, "; ")).Close()
}
