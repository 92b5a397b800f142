package status

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
	"github.com/walpipe/walpipe/internal/subscribe"
)

// TableLag is what the stream holds for one table that the node has not applied.
type TableLag struct {
	Table   string `json:"table"`
	Changes int64  `json:"changes"`
	// Lag is the age of the oldest of them.
	Lag float64 `json:"lag"`
}

func (in *inspector) inspectBroker(ctx context.Context, conn *broker.Conn, flags broker.Flags) error {
	in.Broker = "connected"
	stream, err := conn.OpenStream(ctx, in.Stream)
	if err != nil {
		return fault.Fix(err, "check --stream, and that natspub has run")
	}
	if in.retention = stream.CachedInfo().Config.MaxAge; in.Role == store.Main {
		last, err := stream.Last(ctx, strings.TrimSuffix(broker.Subjects(in.Stream), ">")+publication.MainSlot+".*")
		if err == nil && (last.Sequence == 0 || in.age(last.Time) > in.MaxLag) {
			in.problem("see whether `pgcapture --slot walpipe | natspub` is running, and what their logs say", "stream %s has had nothing from main for more than %s", in.Stream, in.MaxLag)
		}
		return err
	}
	for i := range in.Following {
		f := &in.Following[i]
		last, err := stream.Last(ctx, broker.Subject(in.Stream, f.Origin))
		if err != nil {
			return err
		}
		if last.Sequence == 0 {
			continue
		}
		if f.LagBytes = new(behind(last.Held.Position, f.Position)); *f.LagBytes > 0 {
			if err := in.readBacklog(ctx, flags, f); err != nil {
				return err
			}
		}
	}
	return nil
}

// readBacklog counts, by table, the changes that await the node. It reads for a few seconds at most.
func (in *inspector) readBacklog(ctx context.Context, flags broker.Flags, f *Following) error {
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reader.Close()
	reading, stop := context.WithTimeout(ctx, 3*time.Second)
	defer stop()
	ended := make(chan error, 1)
	go func() {
		defer writer.Close()
		ended <- subscribe.Run(reading, subscribe.Config{Flags: flags, Stream: in.Stream, From: subscribe.From{LSN: f.Position, Origin: f.Origin}, Until: "now"}, writer)
	}()
	places, decoder := map[pattern.Name]int{}, format.NewDecoder(reader)
	var begun format.Stamp
	var timestamp []byte
	for line, err := decoder.Next(); err == nil; line, err = decoder.Next() {
		name := pattern.Name{Schema: line.Schema, Table: line.Table}
		if line.Action == format.Begin {
			begun, timestamp = line.Stamp, append(timestamp[:0], line.Timestamp...)
		} else if line.Action.ChangesTable() && begun.Origin == f.Origin && name.Schema != store.Schema {
			if _, seen := places[name]; !seen {
				places[name], f.Tables = len(f.Tables), append(f.Tables, TableLag{Table: name.String(), Lag: in.age(format.ParseTimestamp(timestamp)).Seconds()})
			}
			f.Tables[places[name]].Changes++
		}
	}
	_ = reader.Close()
	if err = <-ended; reading.Err() != nil {
		f.TablesPartial, err = true, ctx.Err()
	}
	return err
}
