// Package publish packs lines into the messages of a JetStream stream.
package publish

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/cli"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pipe"
)

// Config is natspub's command line.
type Config struct {
	broker.Flags
	Stream   string        `required:"" placeholder:"NAME" help:"Stream to write. It is created if it is missing."`
	MaxAge   cli.Duration  `placeholder:"AGE" help:"How long the stream keeps messages, such as 36h or 30d (default 14d for a new stream)."`
	MaxBytes int64         `placeholder:"BYTES" help:"Most that the stream keeps; the oldest messages go first (default: no limit)."`
	Replicas int           `placeholder:"N" help:"How many brokers keep a copy (default 1 for a new stream)."`
	Hold     time.Duration `default:"3m" help:"How long the broker must have held a message before the source may forget it."`
	pipe.Input
}

// Validate is called by the flag parser.
func (c *Config) Validate() error {
	if c.MaxAge < 0 || c.MaxBytes < 0 || c.Replicas < 0 || c.Hold < 0 {
		return errors.New("--max-age, --max-bytes, --replicas and --hold cannot be negative")
	}
	return nil
}

// Run publishes the input until it ends.
func Run(ctx context.Context, config Config) error {
	if err := broker.CheckStreamName(config.Stream); err != nil {
		return err
	}
	dialer, err := broker.NewDialer(config.Flags)
	if err != nil {
		return err
	}
	p := &publisher{config: config, dialer: dialer, writer: rand.Text()[:12], subjects: map[string]*subject{}, ledger: format.Ledger{}}
	defer p.disconnect()
	defer p.tally.Log()
	if err := pipe.Feed(ctx, config.Input, broker.MaxText, p); err != nil || p.conn != nil || ctx.Err() != nil {
		return err
	}
	return p.retry(ctx, func(context.Context) error { return nil }) // even an empty input leaves the stream there
}

// publisher is the sink.
type publisher struct {
	config Config
	dialer *broker.Dialer
	conn   *broker.Conn
	stream *broker.Stream
	// maxText is how much text is sure to fit in a message.
	maxText int

	writer   string
	subjects map[string]*subject // by name
	// ledger includes what is packed and not yet sent.
	ledger format.Ledger
	tally  pipe.Tally
	packer
}

// retry runs work on a connection, which it makes again after each failure. A signal lets a running attempt finish.
func (p *publisher) retry(ctx context.Context, work func(context.Context) error) error {
	return fault.Retry(ctx, broker.Transient, func() (err error) {
		if p.conn == nil {
			if p.conn, err = p.dialer.Dial(); err != nil {
				return err
			}
			err = p.conn.Do(ctx, p.openStream)
		}
		if err == nil {
			err = p.conn.Do(context.WithoutCancel(ctx), work)
		}
		if err != nil {
			p.disconnect()
		}
		return err
	})
}

func (p *publisher) disconnect() {
	if p.conn != nil {
		p.conn.Close()
		p.conn = nil
	}
}

// NewLines implements pipe.Sink.
func (p *publisher) NewLines() *text { return &text{} }

// text is lines as they were read. It implements pipe.Lines.
type text struct{ bytes []byte }

func (t *text) Add(line *format.Line, _ pipe.Place) {
	t.bytes = append(append(t.bytes, line.Raw...), '\n')
}
func (t *text) Len() int                    { return len(t.bytes) }
func (t *text) Size() int                   { return len(t.bytes) }
func (t *text) Truncate(length int)         { t.bytes = pipe.Shorten(t.bytes, length) }
func (t *text) CopyTail(from int, to *text) { to.bytes = append(to.bytes, t.bytes[from:]...) }
