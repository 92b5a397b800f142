package main

import (
	"context"
	"fmt"
	"time"

	"github.com/walpipe/walpipe/internal/testserver"
)

// awaitMatch waits until each worker holds the rows of a source that nobody
// is writing to. It returns the source's digest and then the workers'.
func awaitMatch(ctx context.Context, source *testserver.Postgres, workers []*testserver.Postgres) ([]string, error) {
	want, err := testserver.Digest(ctx, source.DSN(database))
	if err != nil {
		return nil, err
	}
	digests := []string{want}
	deadline := time.Now().Add(time.Minute)
	for i, worker := range workers {
		for {
			got, err := testserver.Digest(ctx, worker.DSN(database))
			if err != nil {
				return nil, err
			}
			if got == want {
				digests = append(digests, got)
				break
			}
			if time.Now().After(deadline) {
				return nil, fmt.Errorf("after a minute worker %d holds\n%sbut main holds\n%s", i+1, got, want)
			}
			time.Sleep(200 * time.Millisecond)
		}
	}
	return digests, nil
}
