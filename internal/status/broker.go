package status

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
)

func (in *inspector) inspectBroker(ctx context.Context, conn *broker.Conn, flags broker.Flags) error {
	in.Broker = "connected"
	stream, err := conn.OpenStream(ctx, in.Stream)
	if err != nil {
		return fault.Fix(err, "check --stream, and that natspub has run")
	}
	if in.retention = stream.CachedInfo().Config.MaxAge; in.Role == store.Main {
		last, err := stream.Last(ctx, strings.TrimSuffix(broker.Subjects(in.Stream), ">")+publication.MainSlot+".*")
		if stream.HasEvents() {
			last, err = stream.Last(ctx, broker.Subjects(in.Stream))
		}
		if err == nil && (last.Sequence == 0 || in.age(last.Time) > in.MaxLag) {
			in.problem("see whether `pgcapture --slot walpipe | natspub` is running, and what their logs say", "stream %s has had nothing from main for more than %s", in.Stream, in.MaxLag)
		}
		for _, lane := range last.Split.Layout.Lanes() {
			if name := format.LaneStream(lane); name != "" && err == nil {
				err = in.noteRetention(ctx, conn, name)
			}
		}
		return cmp.Or(err, in.inspectUpward(ctx, conn))
	}
	for i := range in.Following {
		f := &in.Following[i]
		own := stream
		if _, lane := format.SplitOrigin(f.Origin); format.LaneStream(lane) != "" {
			if own, err = conn.OpenStream(ctx, format.LaneStream(lane)); err != nil {
				return err
			}
		}
		last, err := own.Last(ctx, own.SubjectOf(f.Origin))
		if err != nil {
			return err
		}
		if last.Sequence == 0 {
			continue
		}
		if f.LagBytes = new(behind(last.Held.Position, f.Position)); *f.LagBytes > 0 {
			if err := in.readBacklog(ctx, flags, own.Name, f); err != nil {
				return err
			}
		}
	}
	return nil
}

// noteRetention keeps the shortest among main's streams, since a worker needs them all.
func (in *inspector) noteRetention(ctx context.Context, conn *broker.Conn, name string) error {
	stream, err := conn.OpenStream(ctx, name)
	if err != nil {
		return fault.Fix(err, "see whether natspub is running")
	}
	if age := stream.CachedInfo().Config.MaxAge; age != 0 {
		in.retention = min(cmp.Or(in.retention, age), age)
	}
	return nil
}

// inspectUpward looks, on main, for a worker's message that has waited too long.
func (in *inspector) inspectUpward(ctx context.Context, conn *broker.Conn) error {
	const hint = "see whether main's `natssub | pgapply` is running, and what their logs say"
	stream, err := conn.OpenStream(ctx, in.UpStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) { // no worker writes
		return nil
	} else if err != nil {
		return err
	}
	workers, err := store.Workers(ctx, in.conn)
	if err != nil {
		return err
	}
	var heard bool // of any worker, even a retired one
	if err := in.conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM walpipe.worker)").Scan(&heard); err != nil {
		return err
	}
	if state := stream.CachedInfo().State; !heard && state.Msgs > 0 && in.age(state.FirstTime) > in.MaxLag {
		in.problem(hint, "main has applied nothing from stream %s", in.UpStream)
	}
	for _, w := range workers {
		if w.Gap+w.Fork != "" { // which is a problem of its own
			continue
		}
		var text string
		if err := in.conn.QueryRow(ctx, "SELECT coalesce((SELECT position::text FROM walpipe.position WHERE origin = $1), '0/0')", w.Origin).Scan(&text); err != nil {
			return err
		}
		held, err := format.ParseLSN(text)
		if err != nil {
			return err
		}
		subject := broker.Subject(in.UpStream, w.Origin)
		last, err := stream.Last(ctx, subject)
		if err != nil {
			return err
		} else if last.Held.Position <= held {
			continue
		}
		applied, err := stream.LastWhere(ctx, subject, last, func(m broker.Stored) bool { return m.Held.Position <= held })
		if err != nil {
			return err
		}
		waiting, err := stream.Next(ctx, subject, applied.Sequence+1)
		if err != nil {
			return err
		} else if waiting.Sequence != 0 && in.age(waiting.Time) > in.MaxLag {
			in.problem(hint, "what worker %s sent has waited in stream %s for %s", w.Name, in.UpStream, in.age(waiting.Time).Round(time.Second))
			break
		}
	}
	return nil
}
