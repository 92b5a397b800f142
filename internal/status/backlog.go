package status

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/store"
	"github.com/walpipe/walpipe/internal/subscribe"
)

// readBacklog counts, by table, the changes that await the node. It reads for a few seconds at most.
func (in *inspector) readBacklog(ctx context.Context, flags broker.Flags, stream string, f *Following) error {
	reading, stop := context.WithTimeout(ctx, 3*time.Second)
	defer stop()
	err, _ := pipe.Join(func(out *os.File) error {
		return subscribe.Run(reading, subscribe.Config{Flags: flags, Stream: stream, From: subscribe.From{LSN: f.Position, Origin: f.Origin}, Until: "now"}, out)
	}, func(lines *os.File) error {
		in.countChanges(lines, f)
		return nil
	})
	if reading.Err() != nil {
		f.TablesPartial, err = true, ctx.Err()
	}
	return err
}

func (in *inspector) countChanges(reader io.Reader, f *Following) {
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
}

// TableLag is what the stream holds for one table that the node has not applied.
type TableLag struct {
	Table   string `json:"table"`
	Changes int64  `json:"changes"`
	// Lag is the age of the oldest of them.
	Lag float64 `json:"lag"`
}
