package verify

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/store"
)

// Result is one worker's answer to a run, if it has given one.
type Result struct {
	Node, Origin string
	Answered     bool
	Integrity
}

// Repairable reports whether the result names any range.
func (r Result) Repairable() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Error == "" })
}

// Collect waits on main until every known worker has reported, or for as long as timeout.
func (r *Run) Collect(ctx context.Context, conn *pgx.Conn, timeout time.Duration) (results []Result, err error) {
	answers := map[string]Integrity{} // kept, since a worker's next run overwrites its answer
	err = poll(ctx, timeout, func() (bool, error) {
		workers, err := store.Workers(ctx, conn)
		results = nil
		complete := len(workers) > 0
		for _, w := range workers {
			var last Integrity
			if json.Unmarshal(w.Integrity, &last) == nil && last.Run == r.Name {
				answers[w.Origin] = last
			}
			answer, answered := answers[w.Origin]
			results, complete = append(results, Result{w.Name, w.Origin, answered, answer}), complete && answered
		}
		return complete, err
	})
	return results, err
}

// Request has a worker ask main for a run of its own, and waits for the result.
func Request(ctx context.Context, conn *pgx.Conn, node store.Node, timeout time.Duration) (Result, error) {
	result, run := Result{Node: node.Name, Origin: node.Origin()}, NewRun()
	if err := store.Tell(ctx, conn, store.VerifyTopic, run); err != nil {
		return result, err
	}
	err := poll(ctx, timeout, func() (_ bool, err error) {
		last, err := LastIntegrity(ctx, conn)
		if result.Answered = last.Run == run; result.Answered {
			result.Integrity = last
		}
		return result.Answered, err
	})
	return result, err
}

// LastIntegrity returns a worker's last result, or the zero Integrity.
func LastIntegrity(ctx context.Context, conn *pgx.Conn) (last Integrity, err error) {
	err = conn.QueryRow(ctx, "SELECT coalesce(integrity, '{}') FROM walpipe.receipt").Scan(&last)
	return last, err
}

// AnswerRequests runs, on main, what workers have asked for, one after another.
func AnswerRequests(ctx context.Context, conn *pgx.Conn) error {
	for {
		run := Run{Patience: time.Minute}
		err := conn.QueryRow(ctx, `UPDATE walpipe.worker w SET wants_verify = NULL
			FROM (SELECT origin, wants_verify FROM walpipe.worker WHERE wants_verify IS NOT NULL ORDER BY 2 LIMIT 1) next
			WHERE w.origin = next.origin RETURNING next.origin, next.wants_verify`).Scan(&run.Only, &run.Name)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		} else if err == nil {
			err = run.Ask(ctx, conn)
		}
		if err != nil {
			return err
		}
	}
}

// poll ends without an error when the time is up.
func poll(ctx context.Context, timeout time.Duration, done func() (bool, error)) error {
	for started := time.Now(); ; {
		if finished, err := done(); finished || err != nil || time.Since(started) > timeout {
			return err
		}
		select {
		case <-time.After(min(5*time.Millisecond+time.Since(started)/20, time.Second)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
