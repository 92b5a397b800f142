package main

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5"
)

//go:embed audit.sql
var auditQuery string

// account is how far a writer has come on some node.
type account struct{ Transactions, Entries int64 }

// accounts are by writer.
type accounts map[string]account

// books is a row of auditQuery.
type books struct {
	Writer string
	account
	NewEntries, Balance                     int64
	JournalRows, Journalled, LastJournalled int64
}

// check holds the rows since an earlier audit against the account. A worker's
// own transactions get their journal rows later, when they come back from main.
func (b books) check(since account, ownedByWorker bool) error {
	switch due := b.Transactions - since.Transactions; {
	case due < 0:
		return fmt.Errorf("went back from transaction %d to %d", since.Transactions, b.Transactions)
	case b.JournalRows > b.Journalled:
		return fmt.Errorf("has a duplicate: %d journal rows for %d transactions", b.JournalRows, b.Journalled)
	case b.NewEntries != b.Entries-since.Entries || b.Balance != 0:
		return fmt.Errorf("has a loss, or part of a transaction: %d entries of %d, which add up to %d", b.NewEntries, b.Entries-since.Entries, b.Balance)
	case b.LastJournalled > b.Transactions || b.Journalled != due && !ownedByWorker:
		return fmt.Errorf("has a loss, or part of a transaction: %d of %d are in the journal, the last being %d", b.Journalled, due, b.LastJournalled)
	}
	return nil
}

// audit checks what a node has gained since an earlier audit, or with nil all that it holds.
func (f *fleet) audit(ctx context.Context, conn *pgx.Conn, n *node, since accounts) (accounts, error) {
	var writers []string
	var audited []int64
	for writer, account := range since {
		writers, audited = append(writers, writer), append(audited, account.Transactions)
	}
	rows, _ := conn.Query(ctx, auditQuery, writers, audited) // CollectRows reports the error
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[books])
	if err != nil {
		return nil, err
	}
	now := accounts{}
	for _, b := range all {
		now[b.Writer] = b.account
	}
	if len(now) != len(f.writers) {
		return nil, fmt.Errorf("%d accounts of %d are left", len(now), len(f.writers))
	}
	for _, b := range all {
		if err := b.check(since[b.Writer], n != f.main() && n.hosts(b.Writer)); err != nil {
			return nil, fmt.Errorf("writer %s, after its transaction %d, %w", b.Writer, since[b.Writer].Transactions, err)
		}
	}
	f.audits.Add(1)
	return now, nil
}

func (f *fleet) auditAll(n *node) (now accounts, err error) {
	err = f.query(n, func(conn *pgx.Conn) (err error) {
		now, err = f.audit(f.ctx, conn, n, nil)
		return err
	})
	return now, err
}

// auditor watches one node throughout the run.
type auditor struct {
	*fleet
	node    *node
	conn    *pgx.Conn
	audited accounts
}

func (a *auditor) auditNews(ctx context.Context, conn *pgx.Conn) (err error) {
	if conn != a.conn { // a crash may take back commits that were never acknowledged
		a.conn, a.audited = conn, nil
	}
	a.audited, err = a.audit(ctx, conn, a.node, a.audited)
	return err
}
