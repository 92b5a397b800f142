// Package status finds out how a node, and on main its whole fleet, is doing.
package status

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
	"github.com/walpipe/walpipe/internal/verify"
)

// Config is the command line of `schemactl status`.
type Config struct {
	Stream     string        `default:"DOWN" help:"With --nats, main's stream."`
	UpStream   string        `default:"UP" help:"With --nats, the workers' stream."`
	MaxLag     time.Duration `default:"5m" help:"Lag, or age of the outbox, that counts as a problem."`
	MaxSilence time.Duration `default:"15m" help:"On main, how long a worker may go without reporting."`
	Hold       time.Duration `default:"3m" help:"natspub's --hold, by which a healthy slot is behind."`
}

// Validate is called by the flag parser.
func (c *Config) Validate() error {
	return cmp.Or(broker.CheckStreamName(c.Stream), broker.CheckStreamName(c.UpStream))
}

// Report is all that status found. Ages are in seconds.
type Report struct {
	Database string `json:"database"`
	Broker   string `json:"broker"`
	store.Status
	Following []Following       `json:"following"`
	OutboxAge float64           `json:"outbox_age"`
	Integrity *verify.Integrity `json:"integrity,omitzero"`
	Slots     []Slot            `json:"slots"`
	Workers   []Worker          `json:"workers"`
	Problems  []Problem         `json:"problems"`
}

// Problem is something that is wrong, with what to do about it.
type Problem struct {
	What string `json:"what"`
	Fix  string `json:"fix"`
}

// Following is how far the node is behind one origin.
type Following struct {
	store.OriginStatus
	// Lag is the age of the last transaction applied. A running source sends one at least every minute.
	Lag float64 `json:"lag"`
	// LagBytes, of the origin's WAL, and Tables are known only with a broker.
	LagBytes *uint64    `json:"lag_bytes,omitzero"`
	Tables   []TableLag `json:"tables"`
	// TablesPartial means that the stream holds more than was read for Tables.
	TablesPartial bool `json:"tables_partial,omitzero"`
}

type inspector struct {
	Config
	Report
	conn      *pgx.Conn
	hasOutbox bool
	walEnd    format.LSN
	// retention is how long the stream keeps messages, or 0 if that is for ever or unknown.
	retention time.Duration
}

func (in *inspector) problem(fix, what string, args ...any) {
	in.Problems = append(in.Problems, Problem{fmt.Sprintf(what, args...), fix})
}

func (in *inspector) fail(err error, fix string) {
	_, hint := fault.Classify(err)
	in.problem(cmp.Or(hint, fix), "%v", err)
}

// check lists what a check has found, and returns only its failure to look.
func (in *inspector) check(finding error) error {
	if !fault.IsClassified(finding) {
		return finding
	}
	in.fail(finding, "")
	return nil
}

// Inspect changes nothing. What it cannot find out is among the problems.
func Inspect(ctx context.Context, dsn string, flags broker.Flags, config Config) Report {
	in := &inspector{Config: config, Report: Report{Database: "unreachable", Broker: "not checked; pass --nats"}}
	var err error
	if in.conn, err = postgres.Open(ctx, dsn); err == nil {
		defer postgres.Close(in.conn.PgConn())
		in.Database = "connected"
		err = in.inspectNode(ctx)
	}
	if flags.NATS != "" {
		in.Broker = "unreachable"
		if err := flags.Use(ctx, func(ctx context.Context, conn *broker.Conn) error { return in.inspectBroker(ctx, conn, flags) }); err != nil {
			in.fail(err, "check that the broker runs, and the link to it; writes wait safely meanwhile")
		}
	}
	if err == nil {
		err = in.inspectSlots(ctx)
	}
	if err == nil && in.Role == store.Main {
		err = in.inspectWorkers(ctx)
	}
	if err != nil {
		in.fail(err, "check that the database runs, and --db")
	} else if in.Role == store.Plain && len(in.Following)+len(in.Slots) == 0 && !in.hasOutbox {
		in.problem("check --db", "walpipe neither reads nor writes this database")
	}
	return in.Report
}

func (in *inspector) age(of time.Time) time.Duration {
	return max(in.Now.Sub(of), 0).Round(time.Millisecond)
}

func (in *inspector) inspectNode(ctx context.Context) error {
	node, err := store.ReadNode(ctx, in.conn)
	if err != nil {
		return err
	}
	var text []byte
	if err := in.conn.QueryRow(ctx, store.StatusQuery).Scan(&text); store.IsMissing(err) {
		in.Role, in.Now = store.Plain, time.Now()
		return nil
	} else if err := cmp.Or(err, json.Unmarshal(text, &in.Status)); err != nil {
		return err
	}
	in.hasOutbox = node.Incarnation != ""
	seen := map[string]bool{}
	for _, o := range in.Origins {
		origin, _ := format.SplitOrigin(o.Origin)
		if seen[origin] || node.Role == store.Worker && origin != node.Main || strings.HasPrefix(origin, "lines@") || strings.HasPrefix(origin, publication.TemporaryPrefix) {
			continue // an earlier main, or one-off input, of which no more will come
		}
		seen[origin] = true
		in.inspectOrigin(origin)
	}
	in.Origins = nil
	if in.Outbox > 0 {
		age := in.age(in.OutboxSince)
		if in.OutboxAge = age.Seconds(); age > in.MaxLag {
			in.problem("see whether `outboxrelay | natspub` runs here, and both pipelines on main; nothing is lost meanwhile",
				"%d transactions are in the outbox, the oldest for %s", in.Outbox, age.Round(time.Second))
		}
	}
	if in.Forked {
		in.problem("docs/runbook.md, A worker has forked", "main has heard from a copy of this worker, or from an earlier life of it")
	}
	if in.Parked > 0 {
		in.problem("`schemactl parked list`, then retry, mend or discard each", "%d transactions are parked", in.Parked)
	}
	if in.Role != store.Worker {
		return nil
	}
	if err := in.check(outbox.CheckRecording(ctx, in.conn)); err != nil {
		return err
	}
	last, err := verify.LastIntegrity(ctx, in.conn)
	if last.Run != "" {
		if in.Integrity = &last; last.Verdict() == verify.Differs {
			in.problem(repairHint, "the last verify found that this worker differs from main")
		}
	}
	return err
}

func (in *inspector) inspectOrigin(origin string) {
	started, missing := in.Lanes(origin)
	for _, lane := range started {
		lag := in.age(cmp.Or(lane.CommittedAt, lane.AppliedAt))
		// An outbox sends no heartbeats.
		if in.Following = append(in.Following, Following{OriginStatus: lane, Lag: lag.Seconds()}); lag > in.MaxLag && !strings.HasPrefix(origin, "outbox@") {
			in.problem("see whether this node's pgapply and the source's pgcapture are running, and what their logs say",
				"the last transaction applied from %s is %s old", lane.Origin, lag.Round(time.Second))
		}
	}
	if len(missing) > 0 && in.Role == store.Worker {
		in.problem(lanesHint, "nothing has been applied of the lanes %s", strings.Join(missing, ", "))
	}
}

const lanesHint = "a worker needs a `natssub | pgapply` for each of main's streams"

const repairHint = "`schemactl verify --repair` on main"
