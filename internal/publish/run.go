// Package publish writes lines into JetStream: packed in one stream, split into lanes, or as plain events.
package publish

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/lanes"
	"github.com/walpipe/walpipe/internal/pipe"
)

// Config is natspub's command line.
type Config struct {
	broker.Flags
	Stream string `required:"" placeholder:"NAME" help:"Stream to write. It is created if it is missing."`
	broker.Retention
	Hold   time.Duration `default:"3m" help:"How long the broker must have held a message before the source may forget it."`
	Lanes  string        `xor:"kind" placeholder:"FILE" help:"Give tables streams of their own, or partitions, as this file says."`
	Events bool          `xor:"kind" help:"Publish each change as one plain JSON message, on walpipe.STREAM.SCHEMA.TABLE.ACTION."`
	pipe.Input
}

// Validate is called by the flag parser.
func (c *Config) Validate() error {
	if c.MaxAge < 0 || c.MaxBytes < 0 || c.Replicas < 0 || c.Hold < 0 {
		return errors.New("--max-age, --max-bytes, --replicas and --hold cannot be negative")
	}
	return broker.CheckStreamName(c.Stream)
}

// Run publishes the input until it ends.
func Run(ctx context.Context, config Config) error {
	dialer, err := broker.NewDialer(config.Flags)
	if err != nil {
		return err
	}
	r := &run{Config: config, dialer: dialer, writer: rand.Text()[:12], links: map[string]*link{}}
	defer r.tally.Log()
	defer func() {
		for _, l := range r.links {
			l.disconnect()
		}
	}()
	if err := r.feed(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	for _, l := range r.links { // even an empty input leaves the streams there
		if err == nil && l.stream == nil {
			err = l.retry(ctx, func(context.Context) error { return nil })
		}
	}
	return err
}

// run is what all of one natspub's publishers share.
type run struct {
	Config
	dialer *broker.Dialer
	writer string
	plan   *lanes.Plan
	links  map[string]*link // by stream
	tally  pipe.Tally
}

func (r *run) feed(ctx context.Context) (err error) {
	if r.Lanes != "" {
		if r.plan, err = lanes.Read(r.Lanes, r.Stream); err != nil {
			return err
		}
		return pipe.Feed(ctx, r.Input, broker.MaxText, newSplitter(r))
	}
	p := r.newPublisher("", &r.tally)
	if r.Events {
		return pipe.Feed(ctx, r.Input, burstBytes, &eventPublisher{publisher: p})
	}
	return pipe.Feed(ctx, r.Input, broker.MaxText, p)
}

// linkTo takes "" for the default stream.
func (r *run) linkTo(stream string) *link {
	if r.links[stream] == nil {
		l := &link{name: r.Stream, retention: r.Retention, dialer: r.dialer, events: r.Events}
		if stream != "" { // what the file leaves unsaid is as for the default stream
			own := r.plan.Retention[stream]
			l.name, l.retention = stream, broker.Retention{
				MaxAge: cmp.Or(own.MaxAge, r.MaxAge), MaxBytes: cmp.Or(own.MaxBytes, r.MaxBytes), Replicas: cmp.Or(own.Replicas, r.Replicas),
			}
		} else if r.plan != nil {
			l.reserve = 2 * lanes.MaxLayout
		}
		r.links[stream] = l
	}
	return r.links[stream]
}
