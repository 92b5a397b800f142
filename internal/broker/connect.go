// Package broker is how walpipe keeps lines in a JetStream stream: connecting, messages, and finding a position.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/internal/fault"
)

// Flags say how to reach the broker.
type Flags struct {
	NATS      string `name:"nats" placeholder:"URL" help:"Broker, or several separated by commas. Without it, stages use nats://127.0.0.1:4222 and schemactl uses none."`
	NATSCreds string `name:"nats-creds" placeholder:"FILE" help:"Credentials file."`
	NATSNkey  string `name:"nats-nkey" placeholder:"FILE" help:"File with an nkey seed."`
	NATSToken string `name:"nats-token" placeholder:"TOKEN" help:"Token. Prefer the variable: arguments show in ps."`
	NATSCA    string `name:"nats-ca" placeholder:"FILE" help:"Certificate authority to trust, for TLS."`
	NATSCert  string `name:"nats-cert" placeholder:"FILE" and:"cert" help:"Client certificate, for TLS."`
	NATSKey   string `name:"nats-key" placeholder:"FILE" and:"cert" help:"Its private key."`
}

// Dialer makes connections. Each lasts until its first break, so whoever uses
// one never misses a reconnect, after which the stream may not be what it was.
type Dialer struct {
	servers []string
	options []nats.Option
	// patience is how long an answer may take. A cluster that is electing drops requests, so it starts
	// short. A slow link needs more, so it grows each time that it runs out on a connection that has moved nothing.
	patience atomic.Int64
}

// NewDialer checks the flags.
func NewDialer(f Flags) (*Dialer, error) {
	d := &Dialer{servers: strings.Split(cmp.Or(f.NATS, nats.DefaultURL), ","), options: []nats.Option{
		nats.Name(filepath.Base(os.Args[0])), nats.NoReconnect(), nats.Timeout(15 * time.Second),
		nats.PingInterval(20 * time.Second), nats.MaxPingsOutstanding(4),
	}}
	d.patience.Store(int64(leastPatience))
	for _, server := range d.servers {
		if !strings.Contains(server, "://") {
			server = "nats://" + server
		}
		// The parser's message can quote a password, and so can a host that is really the rest of one.
		if parsed, err := url.Parse(strings.TrimSpace(server)); err != nil || strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@") {
			return nil, fault.Fixf("write it as nats://user:password@host:4222, with special characters percent-encoded", "the broker's URL is not valid")
		}
	}
	if f.NATSNkey != "" {
		option, err := nats.NkeyOptionFromSeed(f.NATSNkey)
		if err != nil {
			return nil, fmt.Errorf("--nats-nkey: %w", err)
		}
		d.options = append(d.options, option)
	}
	add := func(value string, option nats.Option) {
		if value != "" {
			d.options = append(d.options, option)
		}
	}
	add(f.NATSCreds, nats.UserCredentials(f.NATSCreds))
	add(f.NATSToken, nats.Token(f.NATSToken))
	add(f.NATSCA, nats.RootCAs(f.NATSCA))
	add(f.NATSCert, nats.ClientCert(f.NATSCert, f.NATSKey))
	return d, nil
}

// Conn is one connection.
type Conn struct {
	jetstream.JetStream
	// alive ends, with the cause, when the connection is lost or is refused something.
	alive context.Context
	// Patience is how long an answer may take, if it is not known to be large.
	Patience time.Duration
	dialer   *Dialer
	// Moved is set by a user that has sent or received a message.
	Moved bool
}

var errDisconnected = errors.New("the connection to the broker was lost")

// Dial connects once.
func (d *Dialer) Dial() (*Conn, error) {
	alive, end := context.WithCancelCause(context.Background())
	nc, err := nats.Connect(strings.Join(d.servers, ","), append(slices.Clip(d.options),
		nats.ClosedHandler(func(*nats.Conn) { end(errDisconnected) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) {
				err = fault.Fix(err, "give this user the permissions in docs/privileges.md")
			}
			end(err)
		}))...)
	if err != nil {
		end(err)
		if err = fmt.Errorf("connect to the broker: %w", err); errors.Is(err, nats.ErrAuthorization) {
			err = fault.Fix(err, "check the user and password in --nats, or --nats-creds, --nats-nkey or --nats-token")
		}
		return nil, err
	}
	conn := &Conn{alive: alive, Patience: time.Duration(d.patience.Load()), dialer: d}
	conn.JetStream, err = jetstream.New(nc, jetstream.WithDefaultTimeout(conn.Patience))
	if err = cmp.Or(err, conn.Require(9, "walpipe")); err != nil {
		nc.Close()
		return nil, err
	}
	return conn, nil
}

// Require refuses a broker that is older than version 2.minor.
func (c *Conn) Require(minor int, what string) error {
	version, has := c.Conn().ConnectedServerVersion(), [2]int{}
	if _, err := fmt.Sscanf(version, "%d.%d", &has[0], &has[1]); err == nil && slices.Compare(has[:], []int{2, minor}) < 0 {
		return fault.Fixf("upgrade the broker", "%s needs nats-server 2.%d or later, and this is %s", what, minor, version)
	}
	return nil
}

// Do runs work under a context that also ends with the connection, and names that as the cause.
func (c *Conn) Do(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.alive, cancel)()
	err := work(ctx)
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, jetstream.ErrNoHeartbeat) {
		c.ranOutOfPatience()
	}
	if cause := context.Cause(c.alive); cause != nil && (errors.Is(err, context.Canceled) || Transient(err)) {
		return cause
	}
	if errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
		return fault.Fix(err, "start nats-server with --jetstream, and enable it for this account")
	}
	return err
}

// Close ends the connection.
func (c *Conn) Close() { c.Conn().Close() }

// IsConnected is false of a nil Conn too.
func (c *Conn) IsConnected() bool { return c != nil && c.alive.Err() == nil }
