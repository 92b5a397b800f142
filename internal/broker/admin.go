package broker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
)

// ReaderDescription marks the consumers that natssub makes.
const ReaderDescription = "walpipe natssub"

// Use runs work on one connection, without retries, for commands that a person waits for.
func (f Flags) Use(ctx context.Context, work func(context.Context, *Conn) error) error {
	dialer, err := NewDialer(f)
	if err != nil {
		return err
	}
	dialer.patience.Store(int64(mostPatience))
	conn, err := dialer.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Do(ctx, func(ctx context.Context) error { return work(ctx, conn) })
}

// CheckContinues fails if the stream no longer holds what follows a position.
func (c *Conn) CheckContinues(ctx context.Context, name string, held format.Stamp) error {
	stream, err := c.OpenStream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		slog.Warn("the stream does not exist yet, so its age cannot be checked", "stream", name)
		return nil
	} else if err != nil {
		return err
	}
	oldest, err := stream.Oldest(ctx, held.Origin)
	if err != nil || oldest.Position == 0 {
		if err == nil && stream.CachedInfo().State.LastSeq > 0 {
			slog.Warn("the stream holds nothing from the snapshot's origin, so a gap would show only later", "stream", name, "origin", held.Origin)
		}
		return err
	}
	if _, err := oldest.Follows(held); err != nil {
		return fault.Fix(fmt.Errorf("the snapshot is older than what stream %s still holds: %w", name, err), "take a new snapshot")
	}
	return nil
}

// Oldest returns the stamp of the first transaction that the stream holds whole of an origin, or the zero Stamp.
func (s *Stream) Oldest(ctx context.Context, origin string) (format.Stamp, error) {
	for from := uint64(1); ; {
		message, err := s.GetMsg(ctx, from, jetstream.WithGetMsgSubject(s.SubjectOf(origin)))
		stored, err := s.stored(message, err)
		if err != nil || stored.Sequence == 0 {
			return format.Stamp{}, err
		}
		if from = stored.Sequence + 1; stored.Refused != nil || stored.First != 0 {
			continue
		}
		text := []byte(stored.Begin)
		if text == nil {
			if text, err = Unpack(message.Data, nil); err != nil {
				return format.Stamp{}, err
			}
		}
		first, _, _ := bytes.Cut(text, []byte{'\n'})
		if line, err := new(format.Parser).Parse(first); err == nil { // else a message too long for one part
			return line.Stamp, nil
		}
	}
}

// DropIdleReaders deletes the consumers that a natssub has left behind, and returns what it did, or with dryRun would do.
func (c *Conn) DropIdleReaders(ctx context.Context, dryRun bool) (dropped []string, err error) {
	streams := c.StreamNames(ctx, jetstream.WithStreamListSubject("walpipe.>"))
	for name := range streams.Name() {
		stream, err := c.Stream(ctx, name)
		if errors.Is(err, jetstream.ErrStreamNotFound) { // deleted since it was listed
			continue
		} else if err != nil {
			return nil, err
		}
		consumers := stream.ListConsumers(ctx)
		for info := range consumers.Info() {
			active := info.Created
			if info.Delivered.Last != nil {
				active = *info.Delivered.Last
			}
			idle := info.Config.InactiveThreshold * 3 / 4 // longer than one of natssub's pulls
			if info.Config.Description != ReaderDescription || info.NumWaiting > 0 || time.Since(active) < idle {
				continue
			}
			if dropped = append(dropped, "drop the idle consumer "+info.Name+" of stream "+name); !dryRun {
				if err := stream.DeleteConsumer(ctx, info.Name); err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
					return nil, err
				}
			}
		}
		if err := consumers.Err(); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil, err
		}
	}
	return dropped, streams.Err()
}
