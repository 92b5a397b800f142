package store

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// The topics of what a worker tells main through its outbox. Applications cannot enqueue them.
const (
	StatusTopic    = "walpipe.status"
	IntegrityTopic = "walpipe.integrity"
	VerifyTopic    = "walpipe.verify"
)

// reportColumns says where main keeps each.
var reportColumns = map[string]string{StatusTopic: "report = $2::text::jsonb", IntegrityTopic: "integrity = $2::text::jsonb", VerifyTopic: "wants_verify = $2"}

// Tell puts a message for main in the outbox, as part of the open transaction if there is one.
func Tell(ctx context.Context, conn *pgx.Conn, topic, content string) error {
	_, err := conn.Exec(ctx, "INSERT INTO walpipe.outbox (transaction, action, old, new) VALUES (coalesce(walpipe.ticket(), walpipe.new_ticket()), 'M', $1, $2)", topic, content)
	return err
}

// TellStatus reports to main, unless the last report is still waiting.
func TellStatus(ctx context.Context, conn *pgx.Conn) error {
	var status string
	var waiting bool
	err := conn.QueryRow(ctx, StatusQuery+", EXISTS (SELECT FROM walpipe.outbox WHERE relation IS NULL AND old = $1)", StatusTopic).Scan(&status, &waiting)
	if err != nil || waiting {
		return err
	}
	return Tell(ctx, conn, StatusTopic, status)
}

// SaveReport returns the SQL by which main stores a worker's message, given its origin and content; or "" for an application's event.
func SaveReport(topic string) string {
	if reportColumns[topic] == "" {
		return ""
	}
	return "UPDATE walpipe.worker SET " + reportColumns[topic] + " WHERE origin = $1"
}
