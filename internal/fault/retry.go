package fault

import (
	"context"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/walpipe/walpipe/internal/health"
)

const longestPause = 10 * time.Second

// Retry runs attempt until it succeeds, fails for good, or ctx ends. Pauses grow,
// with jitter, so that a fleet does not come back in step.
func Retry(ctx context.Context, transient func(error) bool, attempt func() error) error {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = 100*time.Millisecond, longestPause
	for {
		started := time.Now()
		err := attempt()
		if err == nil {
			health.Working()
		}
		if err == nil || IsClassified(err) || !transient(err) {
			return err
		}
		if time.Since(started) > 3*longestPause {
			pauses.Reset()
		}
		pause := pauses.NextBackOff()
		if ctx.Err() == nil {
			health.Retrying(err)
			slog.Warn("trying again", "in", pause.Round(time.Millisecond), "cause", err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
