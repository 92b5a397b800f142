// Package subscribe writes the transactions of a JetStream stream as lines.
package subscribe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/health"
	"github.com/walpipe/walpipe/internal/pipe"
)

// subscriber is the state that outlives a connection.
type subscriber struct {
	config Config
	dialer *broker.Dialer
	*emitter

	opened    bool
	heardSink bool
	// until is the last sequence to read with --until.
	until uint64
	// last is the newest message that was read; runs holds the unfinished transactions up to it, by subject.
	last     broker.Stored
	runs     map[string]*run
	refused  int
	origins  map[string]bool // all that have been seen
	joiner   joiner
	consumer string // its name, until it is deleted

	group *group // nil without --group
	share share
}

// Run writes the stream to stdout until ctx ends or config.Until is reached.
func Run(ctx context.Context, config Config, stdout *os.File) error {
	filter, err := config.Tables.Filter()
	if err := cmp.Or(err, broker.CheckStreamName(config.Stream)); err != nil { // here, since the SDK parses no flags
		return err
	}
	dialer, err := broker.NewDialer(config.Flags)
	if err != nil {
		return err
	}
	ctx, out, err := pipe.NewOutput(ctx, stdout, pipe.AckAuto, config.Pipe)
	if err != nil {
		return err
	}
	s := &subscriber{config: config, dialer: dialer, emitter: newEmitter(ctx, out, filter, config), runs: map[string]*run{}, origins: map[string]bool{}}
	s.decoder.MaxLine = config.Longest()
	err = s.follow(ctx)
	s.sayUnmatched()
	if err == nil || ctx.Err() != nil {
		err = cmp.Or(err, out.Close())
	}
	if err == nil && s.refused > 0 {
		err = fmt.Errorf("%d messages of stream %s were refused; the log above says why", s.refused, config.Stream)
	}
	return out.Outcome(ctx, err, config.Until != "")
}

// follow reads, and beside that keeps a place in the group if there is one.
func (s *subscriber) follow(ctx context.Context) error {
	work, ctx := errgroup.WithContext(ctx)
	if s.config.Group != "" {
		s.group = s.newGroup()
		work.Go(func() error { return s.group.run(ctx) })
	}
	work.Go(func() error { return fault.Retry(ctx, broker.Transient, func() error { return s.attempt(ctx) }) })
	return work.Wait()
}

func (s *subscriber) attempt(ctx context.Context) error {
	conn, err := s.dialer.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Do(ctx, func(ctx context.Context) error {
		stream, err := s.awaitStream(ctx, conn)
		if err == nil && !s.opened {
			err = s.open(ctx, stream)
		}
		for again := err == nil; again; again = errors.Is(err, errSinkAhead) || errors.Is(err, errShareChanged) {
			if s.group == nil {
				err = s.read(ctx, conn, stream)
			} else {
				err = s.readShare(ctx, conn, stream)
			}
		}
		return cmp.Or(s.out.Flush(), err)
	})
}

func (s *subscriber) awaitStream(ctx context.Context, conn *broker.Conn) (*broker.Stream, error) {
	for pause, said := 50*time.Millisecond, false; ; pause, said = min(pause*3/2, 2*time.Second), true {
		stream, err := conn.OpenStream(ctx, s.config.Stream)
		if !errors.Is(err, jetstream.ErrStreamNotFound) {
			return stream, err
		}
		if !said {
			health.Waiting("waiting for the stream")
			slog.Info("waiting for natspub to create the stream", "stream", s.config.Stream)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// open fixes what "now" means, writes the opening line, and learns what the sink holds.
func (s *subscriber) open(ctx context.Context, stream *broker.Stream) error {
	s.until = stream.CachedInfo().State.LastSeq
	wait := pipe.Brief
	if s.config.From != (From{}) {
		wait = 300 * time.Millisecond // the answer overrides --from
	}
	if from := s.config.From; from.Now || from.Origin != "" {
		if err := s.skipToEnd(ctx, stream); err != nil {
			return err
		}
		delete(s.ledger, from.Origin)
	}
	s.out.ReadBack(s.config.From.LSN)
	if err := s.out.Open("", true); err != nil {
		return err
	}
	s.opened = true
	return s.out.AwaitSink(ctx, wait)
}
