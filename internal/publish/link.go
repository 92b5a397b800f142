package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
)

const defaultMaxAge = 14 * 24 * time.Hour

// link is a connection to one stream.
type link struct {
	name      string
	retention broker.Retention
	events    bool
	// reserve is room in each message for more than the usual header.
	reserve int

	dialer *broker.Dialer
	conn   *broker.Conn
	stream *broker.Stream
	// maxText is how much text is sure to fit in a message.
	maxText int
}

// retry runs work on a connection, which it makes again after each failure. A signal lets a running attempt finish.
func (l *link) retry(ctx context.Context, work func(context.Context) error) error {
	return fault.Retry(ctx, broker.Transient, func() (err error) {
		if l.conn == nil {
			if l.conn, err = l.dialer.Dial(); err != nil {
				return err
			}
			err = l.conn.Do(ctx, l.openStream)
		}
		if err == nil {
			err = l.conn.Do(context.WithoutCancel(ctx), work)
		}
		if err != nil {
			l.disconnect()
		}
		return err
	})
}

func (l *link) disconnect() {
	if l.conn != nil {
		l.conn.Close()
		l.conn = nil
	}
}

// openStream creates a missing stream, and gives an existing one the settings that were asked for.
func (l *link) openStream(ctx context.Context) (err error) {
	name, description := l.name, "walpipe"
	if l.events {
		description = broker.EventsDescription
		if err := l.conn.Require(14, "--events"); err != nil {
			return err
		}
	}
	if l.stream, err = l.conn.OpenStream(ctx, name); errors.Is(err, jetstream.ErrStreamNotFound) {
		config := l.withFlags(jetstream.StreamConfig{
			Name: name, Description: description, AllowBatchPublish: l.events, Subjects: []string{broker.Subjects(name)},
			Storage: jetstream.FileStorage, MaxAge: defaultMaxAge, Replicas: 1,
		})
		if _, err = l.conn.CreateStream(ctx, config); err == nil {
			slog.Info("created stream", "stream", name, "max_age", config.MaxAge, "replicas", config.Replicas)
		} else if !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return fmt.Errorf("create stream %s: %w", name, err)
		}
		l.stream, err = l.conn.OpenStream(ctx, name)
	}
	if err != nil {
		return err
	}
	config := l.stream.CachedInfo().Config
	if config.Mirror != nil || config.Storage != jetstream.FileStorage {
		return fault.Fixf("let natspub create a stream under another name", "stream %s is a mirror, or is not stored in files", name)
	}
	if l.stream.HasEvents() != l.events {
		return fault.Fixf("give --events always or never; the other kind needs a stream of its own", "stream %s holds the other kind of message: plain events and packed ones do not mix", name)
	}
	if wanted := l.withFlags(config); wanted.MaxAge != config.MaxAge || wanted.MaxBytes != config.MaxBytes || wanted.Replicas != config.Replicas {
		if _, err := l.conn.UpdateStream(ctx, wanted); err != nil {
			return fmt.Errorf("change stream %s: %w", name, err)
		}
		slog.Info("changed stream", "stream", name, "max_age", wanted.MaxAge, "max_bytes", wanted.MaxBytes, "replicas", wanted.Replicas)
	}
	return l.fitMessages(config)
}

func (l *link) withFlags(config jetstream.StreamConfig) jetstream.StreamConfig {
	config.MaxAge = cmp.Or(l.retention.MaxAge, config.MaxAge)
	config.MaxBytes = cmp.Or(l.retention.MaxBytes, config.MaxBytes)
	config.Replicas = cmp.Or(l.retention.Replicas, config.Replicas)
	config.Duplicates = 0 // the broker picks a window that fits MaxAge
	if l.events {
		// Sequences keep duplicates out, and the broker would hold two minutes' ids in memory.
		config.Duplicates = 100 * time.Millisecond
	}
	return config
}

func (l *link) fitMessages(config jetstream.StreamConfig) error {
	// This covers the headers, and the framing of text that does not compress.
	const overhead = 4 << 10
	payload := int(l.conn.Conn().MaxPayload())
	if config.MaxMsgSize > 0 {
		payload = min(payload, int(config.MaxMsgSize))
	}
	if l.maxText = payload - overhead - l.reserve; !l.events {
		l.maxText = min(l.maxText, broker.MaxText)
	}
	if l.maxText < overhead {
		return fault.Fixf("raise max_payload, or the stream's max_msg_size", "the broker takes messages of only %d bytes", payload)
	}
	return nil
}
