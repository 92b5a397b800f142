// Package apply writes lines into a database, each source transaction once and whole.
package apply

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// Config is pgapply's command line.
type Config struct {
	Target        string     `placeholder:"DSN" help:"Database to write, as a URL or keyword string. libpq's variables and password file fill in the rest."`
	NoPosition    bool       `help:"Apply everything, and neither check nor store positions: for edited or filtered files."`
	Skip          []string   `placeholder:"ORIGIN:POSITION" help:"Leave out this transaction, on purpose and for good. The error that it causes names it."`
	UntilPosition format.LSN `name:"until" env:"WALPIPE_UNTIL_POSITION" placeholder:"POSITION" help:"End once this position is applied, and apply nothing after it."`
	AcceptFilter  bool       `help:"Go on although natssub's table filter has changed."`
	RunMigrations bool       `help:"On a plain database, run the SQL of main's migrations, as a worker does."`
	BatchBytes    int        `default:"8388608" placeholder:"BYTES" help:"Most memory for one batch of rows (default 8 MiB)."`
	Plain         bool       `help:"Apply every change by itself and in order, without COPY or sets."`
	pipe.Input
	// Unpark is the parked transaction that the input holds, which is deleted as it commits.
	Unpark int64 `kong:"-"`
}

// Validate is called by the flag parser.
func (c *Config) Validate() error {
	if c.BatchBytes < 1 || c.BatchBytes > 1<<30 {
		return errors.New("--batch-bytes must be between 1 and 1073741824")
	}
	for _, skip := range c.Skip {
		if _, err := format.ParseLSN(skip[strings.LastIndex(skip, ":")+1:]); err != nil || !strings.Contains(skip, ":") {
			return errors.New("--skip takes a transaction's source and position, joined by a colon")
		}
	}
	return nil
}

// Run applies the input until it ends.
func Run(ctx context.Context, config Config) error {
	target, err := postgres.ParseDSN(config.Target)
	if err != nil {
		return err
	}
	a := &applier{config: config, target: target, lastFlush: time.Now(), textOnly: map[pattern.Name]bool{}, unflushed: format.Ledger{},
		doomed: map[doomedKey]string{}, suspensions: map[string]string{}, parkedSince: true}
	if os.Getenv("GOMEMLIMIT") == "" { // or garbage may grow as large as the batches
		debug.SetMemoryLimit(32<<20 + 7*int64(config.BatchBytes))
	}
	config.Until, config.IgnorePositions, config.Reach = config.UntilPosition, config.NoPosition, reach(ctx, target)
	defer a.disconnect()
	defer a.tally.Log()
	if err := pipe.Feed(ctx, config.Input, config.BatchBytes, a); err != nil || ctx.Err() != nil {
		return err
	}
	for origin, cause := range a.suspensions {
		err := fmt.Errorf("the input has ended, and transactions of %s were not taken: %s", origin, cause)
		if cause == notAWorker {
			return fault.Fix(err, "main takes only outboxrelay's lines, and an operator's with --no-position")
		}
		return fault.RestartAfter(err, "the worker keeps them; run its outboxrelay, and then this again")
	}
	return nil
}

// applier is the sink.
type applier struct {
	config        Config
	target        *pgx.ConnConfig
	conn          *pgx.Conn
	roundTrip     time.Duration // to the target
	node          store.Node
	identity      string          // tells this database from others
	warnedOf      string          // the last migration that was not run
	routing       *outbox.Routing // nil until it is needed
	tables        map[pattern.Name]*table
	partitionsFit map[partitioning]bool
	tally         pipe.Tally
	shapes        shapes
	collapser     collapser
	copyBuffer    []byte
	// textOnly tables have had a value that COPY BINARY could not be given.
	textOnly map[pattern.Name]bool
	batch    *batch // the one being applied

	// On main: the causes of transactions that are yet to be parked, and of the suspensions that have been logged.
	doomed            map[doomedKey]string
	suspensions       map[string]string
	lockTimeouts      int // in this batch
	parkedSince       bool
	sentStale, forgot time.Time

	// newest is the batch's last transaction, which committed at its origin at newestAt.
	newest    format.Stamp
	newestAt  time.Time
	verifying sync.Mutex

	// open is the target transaction in progress. It outlasts a batch only for a source transaction that does.
	open      *targetTransaction
	committed format.Ledger // and flushed, since the last report
	// Under a backlog, commits do not wait for the disk. They are unflushed, and not acknowledged, until one does.
	backlog   bool
	lastFlush time.Time
	unflushed format.Ledger
}
