package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
)

const defaultMaxAge = 14 * 24 * time.Hour

// openStream creates a missing stream, and gives an existing one the settings that were asked for.
func (p *publisher) openStream(ctx context.Context) (err error) {
	name := p.config.Stream
	if p.stream, err = p.conn.OpenStream(ctx, name); errors.Is(err, jetstream.ErrStreamNotFound) {
		config := p.withFlags(jetstream.StreamConfig{
			Name: name, Description: "walpipe", Subjects: []string{broker.Subjects(name)},
			Storage: jetstream.FileStorage, MaxAge: defaultMaxAge, Replicas: 1,
		})
		if _, err = p.conn.CreateStream(ctx, config); err == nil {
			slog.Info("created stream", "stream", name, "max_age", config.MaxAge, "replicas", config.Replicas)
		} else if !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return fmt.Errorf("create stream %s: %w", name, err)
		}
		p.stream, err = p.conn.OpenStream(ctx, name)
	}
	if err != nil {
		return err
	}
	config := p.stream.CachedInfo().Config
	if !slices.Contains(config.Subjects, broker.Subjects(name)) || config.Storage != jetstream.FileStorage {
		return fault.Fixf("let natspub create a stream under another name", "stream %s is not stored in files, or lacks the subject %s", name, broker.Subjects(name))
	}
	if wanted := p.withFlags(config); wanted.MaxAge != config.MaxAge || wanted.MaxBytes != config.MaxBytes || wanted.Replicas != config.Replicas {
		if _, err := p.conn.UpdateStream(ctx, wanted); err != nil {
			return fmt.Errorf("change stream %s: %w", name, err)
		}
		slog.Info("changed stream", "stream", name, "max_age", wanted.MaxAge, "max_bytes", wanted.MaxBytes, "replicas", wanted.Replicas)
	}
	return p.fitMessages(config)
}

func (p *publisher) withFlags(config jetstream.StreamConfig) jetstream.StreamConfig {
	config.MaxAge = cmp.Or(time.Duration(p.config.MaxAge), config.MaxAge)
	config.MaxBytes = cmp.Or(p.config.MaxBytes, config.MaxBytes)
	config.Replicas = cmp.Or(p.config.Replicas, config.Replicas)
	config.Duplicates = 0 // the broker picks a window that fits MaxAge
	return config
}

func (p *publisher) fitMessages(config jetstream.StreamConfig) error {
	// This covers the headers, and the framing of text that does not compress.
	const overhead = 4 << 10
	payload := int(p.conn.Conn().MaxPayload())
	if config.MaxMsgSize > 0 {
		payload = min(payload, int(config.MaxMsgSize))
	}
	if p.maxText = min(broker.MaxText, payload-overhead); p.maxText < overhead {
		return fault.Fixf("raise max_payload, or the stream's max_msg_size", "the broker takes messages of only %d bytes", payload)
	}
	return nil
}
