package verify

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// Expect follows the Checksum commands of a run with main's own results, one for each table.
type Expect struct {
	Run string
	pattern.Name
	Sums sums
}

// Kind implements store.Command.
func (Expect) Kind() string { return "expect" }

// Conclude ends a run: each worker that was asked reports.
type Conclude struct {
	Run  string
	Only string `json:",omitzero"`
	// Tables are those that the run has checksums for.
	Tables []pattern.Name
	// Partial means that a filter has left other tables out.
	Partial bool `json:",omitzero"`
	// Failure is why main could not finish.
	Failure string `json:",omitzero"`
}

// Kind implements store.Command.
func (Conclude) Kind() string { return "conclude" }

// side is one node's view of a table in a run. A worker keeps it in walpipe.checksum.
type side struct {
	Ranges   Ranges
	Sums     sums
	Pending  map[int]int
	Compared bool
	Findings []Finding
}

func (s *side) save(ctx context.Context, conn *pgx.Conn, run string) error {
	_, err := conn.Exec(ctx, `INSERT INTO walpipe.checksum VALUES ($1, $2, $3, $4) ON CONFLICT (run, schema_name, table_name) DO UPDATE SET result = excluded.result`,
		run, s.Ranges.Schema, s.Ranges.Table, s)
	return err
}

// Obey takes the worker's checksums, inside the transaction that has applied exactly what came before.
func (c Checksum) Obey(ctx context.Context, conn *pgx.Conn) error {
	s := side{Ranges: c.Ranges}
	if _, err := conn.Exec(ctx, "SAVEPOINT checksum; "+scanning); err != nil {
		return err
	}
	var err error
	if encoding := conn.PgConn().ParameterStatus("server_encoding"); encoding != c.Encoding {
		err = fmt.Errorf("main's encoding is %s, and this database's %s", c.Encoding, encoding)
	} else if err = c.check(ctx, conn, c.Name); err == nil {
		if s.Sums, err = c.take(ctx, conn); err == nil {
			s.Pending, err = c.pendingRanges(ctx, conn) // after the scan, so that none of the writes it saw is missed
		}
	}
	if _, undoErr := conn.Exec(ctx, "ROLLBACK TO checksum"); undoErr != nil || postgres.Transient(err) {
		return cmp.Or(undoErr, err)
	}
	if err != nil {
		s.Compared, s.Findings = true, []Finding{{Schema: c.Schema, Table: c.Table, Error: err.Error()}}
	}
	return s.save(ctx, conn, c.Run)
}

// pendingRanges counts, by range, the keys that await a receipt.
func (c Checksum) pendingRanges(ctx context.Context, conn *pgx.Conn) (keys map[int]int, err error) {
	// The first field of a key's record, unquoted.
	const first = `regexp_replace(regexp_replace(substring(k FROM '^\(("(?:[^"]|"")*"|[^,)]*)'), '^"(.*)"$', '\1'), '(["\\])\1', '\1', 'g')`
	err = conn.QueryRow(ctx, "SELECT coalesce(jsonb_object_agg(n, keys), '{}') FROM (SELECT "+c.rangeOf(c.value(first), "$1")+
		", count(DISTINCT k) FROM walpipe.outbox, unnest(ARRAY[key, old_key]) k WHERE relation = $2::text::regclass AND k IS NOT NULL GROUP BY 1) s (n, keys)",
		c.Bounds, postgres.Table(c.Name)).Scan(&keys)
	return keys, err
}

// Obey compares, if this worker took the table's checksums.
func (e Expect) Obey(ctx context.Context, conn *pgx.Conn) error {
	var s side
	err := conn.QueryRow(ctx, "SELECT result FROM walpipe.checksum WHERE run = $1 AND schema_name = $2 AND table_name = $3", e.Run, e.Schema, e.Table).Scan(&s)
	if errors.Is(err, pgx.ErrNoRows) || err == nil && s.Compared {
		return nil
	} else if err != nil {
		return err
	}
	for n := range len(s.Ranges.Bounds) + 1 {
		if s.Sums[n] != e.Sums[n] {
			// Each pending key explains one row more or less.
			gap := s.Sums.rows(n) - e.Sums.rows(n)
			s.Findings = append(s.Findings, Finding{Schema: e.Schema, Table: e.Table, Number: n, Range: s.Ranges.describe(n), Unsettled: s.Pending[n] >= max(gap, -gap, 1)})
		}
	}
	s.Compared, s.Sums, s.Ranges.Bounds = true, nil, nil
	return s.save(ctx, conn, e.Run)
}

// Obey keeps the result, and sends it to main. Gets says which tables the worker has.
func (c Conclude) Obey(ctx context.Context, conn *pgx.Conn, gets func(pattern.Name) bool) error {
	// What an interrupted run has left goes too, unless it may still be running.
	rows, _ := conn.Query(ctx, "DELETE FROM walpipe.checksum WHERE run = $1 OR run < $2 RETURNING result, run = $1", c.Run, runAt(time.Now().Add(-7*24*time.Hour)))
	compared, result := map[pattern.Name]bool{}, Integrity{Run: c.Run, At: time.Now().UTC()}
	var s side
	var ours bool
	if _, err := pgx.ForEachRow(rows, []any{&s, &ours}, func() error {
		if ours {
			compared[s.Ranges.Name], result.Findings = s.Compared, append(result.Findings, s.Findings...)
		}
		return nil
	}); err != nil {
		return err
	}
	for _, name := range c.Tables {
		if gets(name) && !compared[name] {
			result.Findings = append(result.Findings, Finding{Schema: name.Schema, Table: name.Table, Error: "this worker started after the run did"})
		}
	}
	if c.Failure != "" {
		result.Findings = append(result.Findings, Finding{Error: c.Failure})
	}
	last, err := LastIntegrity(ctx, conn)
	if err != nil {
		return err
	}
	for _, f := range last.Findings {
		leftOut := (c.Partial || c.Failure != "") && !compared[f.name()]
		if f.differs() && (leftOut || slices.ContainsFunc(result.Findings, func(now Finding) bool { return now.Unsettled && now.name() == f.name() })) {
			f.Earlier = true
			result.Findings = append(result.Findings, f)
		}
	}
	text, _ := json.Marshal(result, jsontext.AllowInvalidUTF8(true)) // which leaves nothing to fail
	if _, err := conn.Exec(ctx, "UPDATE walpipe.receipt SET integrity = $1::text::jsonb", string(text)); err != nil {
		return err
	}
	return store.Tell(ctx, conn, store.IntegrityTopic, string(text))
}

// runAt is the start of a run's name, so that names sort by time.
func runAt(t time.Time) string { return t.UTC().Format("20060102T150405") }

// NewRun names a run.
func NewRun() string { return runAt(time.Now()) + "-" + rand.Text()[:8] }
