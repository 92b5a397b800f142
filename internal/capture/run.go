package capture

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

// capture is the state that outlives a connection.
type capture struct {
	config  Config
	choice  publication.Choice
	catalog *catalog
	out     *pipe.Output
	lines   *translator

	slot         string
	origin       string
	managed      *publication.Managed // nil with --publication
	notebook     *publication.Managed // the slot's own publication, if it has one, whichever is read
	publications []string
	opened       bool
	needSnapshot bool
	// snapshotAt is the position of a snapshot that is not yet known to be held.
	snapshotAt atomic.Uint64
	// narrowed are the tables that the flags would take out of the slot's publication; widened, that they would add some.
	narrowed []*publication.Table
	widened  bool

	// checkedStart is the last run of the server that was found to have the sink's history, and notedStart the last in the notes.
	checkedStart, notedStart atomic.Int64

	saidUnacknowledged atomic.Bool
}

// errReached ends the reading at --until.
var errReached = errors.New("reached the end")

// Run writes the source's changes to stdout until ctx ends or config.Until is reached.
func Run(ctx context.Context, config Config, stdout *os.File) error {
	choice, err := config.Choice()
	if err != nil {
		return err
	}
	source, err := postgres.ParseDSN(config.Source)
	if err != nil {
		return err
	}
	ctx, out, err := pipe.NewOutput(ctx, stdout, config.Ack, config.Pipe)
	if err != nil {
		return err
	}
	c := &capture{config: config, choice: choice, catalog: newCatalog(source), out: out, slot: config.Slot}
	c.lines = newTranslator(&c.config, out, c.catalog)
	defer c.catalog.close()
	defer c.dropTemporaryPublication()

	err = fault.Retry(ctx, c.transient, func() error {
		for {
			if err := c.attempt(ctx); !errors.Is(err, errRowsAdded) {
				return err
			}
		}
	})
	return out.Outcome(ctx, err, config.Until != Until{})
}

// attempt is the life of one replication connection.
func (c *capture) attempt(ctx context.Context) error {
	s, err := c.connect(ctx)
	if err == nil {
		defer s.close()
		err = s.read(ctx)
	}
	switch {
	case errors.Is(err, errReached):
		return s.finish(nil)
	case ctx.Err() != nil && s != nil && (postgres.Transient(err) || errors.Is(err, context.Canceled)):
		return s.finish(ctx.Err())
	}
	if abortErr := c.out.Abort(); abortErr != nil {
		return abortErr
	}
	if c.opened && c.config.Slot == "" && postgres.Transient(err) {
		return fault.Fix(fmt.Errorf("the temporary slot was lost with the connection, so later changes are missed: %w", err),
			"a named --slot survives lost connections")
	}
	return c.blameSlot(ctx, err)
}

func (c *capture) transient(err error) bool {
	// After a cut, the server may hold the slot for our own earlier connection.
	return postgres.Transient(err) || errors.Is(err, errStartOver) || c.opened && postgres.Code(err) == postgres.ObjectInUse
}

// errStartOver asks for a new connection.
var errStartOver = errors.New("connecting again")

// held returns what the sink held of this origin when it connected.
func (c *capture) held() (format.Stamp, bool) {
	ledger, _ := c.out.Held()
	stamp, ok := ledger[c.origin]
	return stamp, ok
}

func (c *capture) dropTemporaryPublication() {
	if c.config.Slot != "" || c.managed == nil || !c.managed.Exists {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := c.catalog.use(ctx, func(conn *pgx.Conn) error { return c.managed.Drop(ctx, conn) }); err != nil {
		slog.Warn("could not drop the temporary publication; the next pgcapture will", "publication", c.slot, "cause", err)
	}
}
