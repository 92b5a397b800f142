package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/fleet"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/progress"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
)

// Run is one comparison, as main sees it.
type Run struct {
	Name string
	// Only, if set, is the origin of the one worker to ask.
	Only   string
	Filter pattern.Filter
	// Patience is how long to try for a moment in which a table has no writer.
	Patience time.Duration

	taken  map[pattern.Name]side // main's own
	locked []*publication.Table
}

var errLocked = errors.New("a long transaction is writing to the table, or has locked it")

// Missed returns an error that names the tables which Ask had to pass over, if there are any.
func (r *Run) Missed() error {
	if len(r.locked) == 0 {
		return nil
	}
	return fault.Fixf("try again when it has ended, or raise --timeout", "main could not look at %s: %w", publication.List(r.locked), errLocked)
}

// Ask puts the checksums of every replicated table that it can lock in the stream, and has the workers report.
func (r *Run) Ask(ctx context.Context, conn *pgx.Conn) error {
	conclusion := Conclude{Run: r.Name, Only: r.Only, Partial: !r.Filter.IsZero()}
	err := r.askTables(ctx, conn, &conclusion)
	if failure := cmp.Or(err, r.Missed()); failure != nil {
		conclusion.Failure = failure.Error()
	}
	if err == nil || r.Only != "" { // a worker that asked is waiting
		err = cmp.Or(err, store.Send(ctx, conn, conclusion))
	}
	return err
}

func (r *Run) askTables(ctx context.Context, conn *pgx.Conn, conclusion *Conclude) error {
	if err := store.Lock(ctx, conn, true); err != nil {
		return err
	}
	defer func() { _ = store.Unlock(ctx, conn) }() // or the connection's end does it
	routes, err := store.Routes(ctx, conn)
	if err != nil {
		return err
	}
	tables, err := publication.Tables(ctx, conn)
	if err := cmp.Or(err, publication.Choice{Filter: r.Filter}.CheckPatterns(tables)); err != nil {
		return err
	}
	scanner, err := postgres.Connect(ctx, conn.Config())
	if err != nil {
		return err
	}
	defer postgres.Close(scanner.PgConn())
	meter := progress.Start("verify", "tables", int64(len(routes)))
	defer meter.Stop()
	r.taken = map[pattern.Name]side{}
	for _, t := range tables {
		if _, replicated := routes[t.Name]; replicated && r.Filter.Match(t.Names()...) {
			meter.Label(t.String())
			switch err := r.askTable(ctx, conn, scanner, t.Name); {
			case errors.Is(err, errLocked):
				r.locked = append(r.locked, t)
			case err != nil:
				return fmt.Errorf("take the checksums of %s: %w", t, err)
			default:
				conclusion.Tables = append(conclusion.Tables, t.Name)
			}
			meter.Add(1)
		}
	}
	return nil
}

func (r *Run) askTable(ctx context.Context, conn, scanner *pgx.Conn, name pattern.Name) (err error) {
	command := Checksum{Run: r.Name, Only: r.Only, Encoding: conn.PgConn().ParameterStatus("server_encoding")}
	if err := r.inAGap(ctx, conn, func() (err error) {
		command.Ranges, err = divide(ctx, conn, name)
		return err
	}); err != nil {
		return err
	}
	if err := r.openSnapshot(ctx, conn, scanner, name, func() (err error) {
		command.Layout, err = readLayout(ctx, conn, name)
		return cmp.Or(err, store.Send(ctx, conn, command))
	}); err != nil {
		return err
	}
	expect := Expect{Run: r.Name, Name: name}
	if expect.Sums, err = command.take(ctx, scanner); err != nil {
		return err
	}
	if _, err := scanner.Exec(ctx, "COMMIT"); err != nil {
		return err
	}
	r.taken[name] = side{Ranges: command.Ranges, Sums: expect.Sums}
	return store.Send(ctx, conn, expect)
}

// openSnapshot holds the table still for only as long as it takes to open a transaction on scanner, and to mark that place in the stream.
func (r *Run) openSnapshot(ctx context.Context, conn, scanner *pgx.Conn, name pattern.Name, mark func() error) error {
	return r.inAGap(ctx, conn, func() error {
		// The scanner's lock comes first: behind ours, a waiting ALTER TABLE would block it for ever.
		_, err := scanner.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = '1s'; "+
			"LOCK ONLY "+postgres.Table(name)+" IN ACCESS SHARE MODE; "+scanning)
		if err == nil {
			_, err = fleet.LockAgainstWrites(ctx, conn, name)
		}
		if err == nil {
			_, err = scanner.Exec(ctx, "SELECT")
		}
		if err != nil {
			return cmp.Or(scanner.PgConn().Exec(ctx, "ROLLBACK").Close(), err)
		}
		return mark()
	})
}

// inAGap runs a transaction that keeps writers waiting for a tenth of a second, and then makes way for them.
// Writers that always overlap leave no such gap, so every tenth try waits for a second.
func (r *Run) inAGap(ctx context.Context, conn *pgx.Conn, work func() error) error {
	deadline := time.Now().Add(r.Patience)
	for try := 1; ; try++ {
		begin := "BEGIN; SET LOCAL lock_timeout = '100ms'"
		if try%10 == 0 {
			begin = "BEGIN; SET LOCAL lock_timeout = '1s'"
		}
		err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, func(pgx.Tx) error { return work() })
		if postgres.Code(err) != postgres.LockNotAvailable {
			return err
		} else if time.Now().After(deadline) {
			r.Patience = min(r.Patience, 10*time.Second) // that transaction may hold many tables
			return errLocked
		}
		time.Sleep(500 * time.Millisecond)
	}
}
