// Package relay writes a database's outbox as lines.
package relay

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/health"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// Config is outboxrelay's command line.
type Config struct {
	Source string        `placeholder:"DSN" help:"Database to read, as a URL or keyword string. libpq's variables and password file fill in the rest."`
	Until  string        `enum:",now" default:"" placeholder:"now" help:"End once all that the outbox holds now is written."`
	Ack    pipe.Ack      `enum:"auto,write" default:"auto" help:"On a plain database, what deletes an event: auto is a walpipe sink's word or a file's fsync; write is the write itself."`
	Resend time.Duration `default:"15s" help:"On a worker, how long to wait for main's receipt before sending again. The pause doubles, up to 40 times this."`
	Report time.Duration `default:"5m" help:"On a worker, how often to tell main how it is."`
	Pipe   pipe.Flags    `embed:""`
}

// Validate is called by the flag parser.
func (c *Config) Validate() error {
	if c.Resend <= 0 || c.Report <= 0 {
		return errors.New("--resend and --report must be more than 0")
	}
	return nil
}

// relay is the state that outlives a connection.
type relay struct {
	config Config
	source *pgx.ConnConfig
	conn   *pgx.Conn
	out    *pipe.Output
	node   store.Node
	sender
	keeper
}

// Run writes the outbox to stdout until ctx ends or config.Until is reached.
func Run(ctx context.Context, config Config, stdout *os.File) error {
	source, err := postgres.ParseDSN(config.Source)
	if err != nil {
		return err
	}
	ctx, out, err := pipe.NewOutput(ctx, stdout, config.Ack, config.Pipe)
	if err != nil {
		return err
	}
	r := &relay{config: config, source: source, out: out}
	defer r.disconnect()
	err = fault.Retry(ctx, postgres.Transient, func() error { return r.attempt(ctx) })
	if err == nil || ctx.Err() != nil {
		if err = cmp.Or(err, out.Close()); r.conn != nil && !r.conn.IsClosed() {
			err = cmp.Or(err, r.release(context.WithoutCancel(ctx)))
		}
	}
	return out.Outcome(ctx, err, config.Until != "")
}

func (r *relay) disconnect() {
	if r.conn != nil {
		postgres.Close(r.conn.PgConn())
	}
}

// Polling costs the application nothing, where NOTIFY would make all its commits queue for one lock.
const (
	busyPause = 2 * time.Millisecond
	idlePause = 100 * time.Millisecond
)

func (r *relay) attempt(ctx context.Context) error {
	if err := r.connect(ctx); err != nil {
		return err
	}
	health.Working()
	for lastWork := time.Now(); ; {
		claimed, err := r.claim(ctx)
		if err == nil && (claimed > r.sent.position || r.out.InTransaction()) {
			lastWork, err = time.Now(), r.send(ctx, claimed)
		}
		if err != nil || r.config.Until != "" {
			return err
		}
		if err := r.keep(ctx); err != nil {
			return err
		}
		select {
		case <-time.After(min(busyPause+time.Since(lastWork)/10, idlePause)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A position that has been sent must outlive a crash, or it would be given out twice.
const session = `SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off';
SET default_transaction_read_only = off; SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off`

func (r *relay) connect(ctx context.Context) (err error) {
	r.disconnect()
	if r.conn, err = postgres.Connect(ctx, r.source); err != nil {
		return err
	}
	if err := r.conn.PgConn().Exec(ctx, session).Close(); err != nil {
		return err
	}
	if err := store.Install(ctx, r.conn); err != nil {
		return err
	}
	opened := r.node
	if r.node, err = store.ReadNode(ctx, r.conn); err != nil {
		return err
	}
	switch {
	case r.node.Role == store.Main:
		return fault.Fixf("pgcapture carries main's writes and events", "this database is a main, which has no outbox")
	case opened.Role == "":
		return r.open(ctx)
	case r.node.Origin() == opened.Origin() && r.node.Role == store.Plain:
		return r.checkPlainHistory(ctx, r.sent.position)
	}
	return r.rewind()
}

func (r *relay) open(ctx context.Context) error {
	if r.node.Incarnation == "" {
		if err := r.newIncarnation(ctx); err != nil {
			return err
		}
	}
	if err := r.out.Open(r.node.Origin(), true); err != nil {
		return err
	}
	if r.node.Role == store.Worker { // which always starts from its last receipt
		return nil
	}
	if err := r.out.AwaitSink(ctx, 300*time.Millisecond); err != nil {
		return err
	}
	held, _ := r.out.Held()
	r.sent = cursor{position: int64(held[r.node.Origin()].Position), change: afterAll}
	return r.checkPlainHistory(ctx, r.sent.position)
}

// checkPlainHistory starts a new origin if the outbox has gone back in time: its positions would be skipped as duplicates.
func (r *relay) checkPlainHistory(ctx context.Context, sent int64) error {
	var claimed int64
	if err := r.conn.QueryRow(ctx, "SELECT position FROM walpipe.claim").Scan(&claimed); err != nil || claimed >= sent {
		return err
	}
	slog.Warn("this database is older than what was sent from it, so its outbox goes on as a new origin, and some events may come twice")
	return cmp.Or(r.newIncarnation(ctx), r.rewind())
}

func (r *relay) newIncarnation(ctx context.Context) error {
	return postgres.Atomically(ctx, r.conn, func() (err error) {
		_, err = r.conn.Exec(ctx, `WITH renamed AS (UPDATE walpipe.node SET incarnation = $2 WHERE incarnation = $1 RETURNING 1),
			unclaimed AS (UPDATE walpipe.outbox_transaction SET position = NULL WHERE EXISTS (TABLE renamed))
			UPDATE walpipe.claim SET position = 0 WHERE EXISTS (TABLE renamed)`, r.node.Incarnation, strings.ToLower(rand.Text()[:16]))
		if err == nil {
			r.node, err = store.ReadNode(ctx, r.conn)
		}
		return err
	})
}
