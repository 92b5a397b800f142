// Package relay writes a database's outbox as lines.
package relay

import (
	"cmp"
	"context"
	"errors"
	"os"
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
	opened bool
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
		r.sayIfUnacknowledged()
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
