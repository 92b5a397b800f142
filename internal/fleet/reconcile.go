package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
)

var errDryRun = errors.New("dry run")

// Reconcile makes the database a main that follows the rules. It returns what it changed, or with dryRun would change.
func Reconcile(ctx context.Context, conn *pgx.Conn, rules []publication.Rule, dryRun bool) (changes []string, err error) {
	if _, err := publication.CheckServer(ctx, conn); err != nil {
		return nil, err
	}
	if err := store.Lock(ctx, conn, false); err != nil {
		return nil, err
	}
	slot, err := publication.FindSlot(ctx, conn, publication.MainSlot)
	if err == nil && slot != nil {
		err = slot.CheckValid()
	}
	if err != nil {
		return nil, err
	}
	err = Briefly(ctx, conn, func() (err error) {
		if changes, err = reconcileTables(ctx, conn, rules, slot != nil, dryRun); err == nil && dryRun {
			return errDryRun
		}
		return err
	})
	if err != nil && !errors.Is(err, errDryRun) {
		return nil, err
	}
	if slot == nil {
		if !dryRun { // after the publication, which a slot must be younger than
			failover := ""
			if postgres.Version(conn.PgConn()) >= 17 {
				failover = ", failover => true"
			}
			if _, err := conn.Exec(ctx, "SELECT pg_create_logical_replication_slot($1, 'pgoutput'"+failover+")", publication.MainSlot); err != nil {
				return changes, publication.Explain(fmt.Errorf("create slot %s: %w", publication.MainSlot, err))
			}
		}
		changes = append(changes, "create slot "+publication.MainSlot)
	}
	dropped, err := publication.DropLeftovers(ctx, conn, dryRun)
	return append(changes, dropped...), err
}

func reconcileTables(ctx context.Context, conn *pgx.Conn, rules []publication.Rule, hasSlot, dryRun bool) (changes []string, err error) {
	m, err := Open(ctx, conn)
	if err != nil {
		return nil, err
	}
	if err := store.InstallTrusted(ctx, conn); err != nil {
		return nil, err
	}
	if m == nil {
		var undelivered bool
		if err := conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM walpipe.outbox)").Scan(&undelivered); err != nil || undelivered {
			return nil, cmp.Or(err, fault.Fixf("let outboxrelay deliver them first", "the outbox holds events, and a main has no outbox"))
		}
		m, changes = &Main{conn: conn}, append(changes, "make this database a main")
		if err := store.SaveNode(ctx, conn, store.Node{Role: store.Main}); err != nil {
			return nil, err
		}
		if m.managed, err = publication.Load(ctx, conn, publication.MainSlot); err != nil {
			return nil, err
		}
	}
	if !m.managed.Exists {
		if hasSlot {
			return nil, m.managed.CheckOlderThanSlot()
		}
		changes = append(changes, "create publication "+publication.MainSlot)
	}
	before := m.managed.Comment()
	m.managed.Choice = publication.Choice{Rules: rules}
	tables, err := publication.Tables(ctx, conn)
	if err := cmp.Or(err, m.managed.Choice.CheckPatterns(tables)); err != nil {
		return nil, err
	}
	aligned, err := m.Align(ctx, false)
	if err == nil {
		err = outbox.CheckWritable(ctx, conn)
	}
	if err != nil {
		return nil, err
	}
	if changes = append(changes, aligned.Changes...); len(changes) == 0 && m.managed.Comment() != before {
		changes = append(changes, "store the new rules, for tables to come")
	}
	aligned.Warn()
	for _, t := range aligned.Lacking {
		if !hasSlot { // then nobody follows yet
			break
		}
		if changes = append(changes, fmt.Sprintf("send the existing rows of %s", t)); !dryRun {
			if _, err := Resend(ctx, conn, t.Name); err != nil {
				return nil, err
			}
		}
	}
	return changes, nil
}

// PrintChanges tells people what Reconcile returned.
func PrintChanges(out io.Writer, changes []string, dryRun bool) {
	for _, change := range changes {
		if dryRun {
			change = "would " + change
		}
		fmt.Fprintln(out, change)
	}
	if len(changes) == 0 {
		fmt.Fprintln(out, "nothing to change")
	}
}
