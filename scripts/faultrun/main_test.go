package main

import (
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/walpipe/walpipe/internal/testserver"
)

func TestAuditCatchesWhatIsPlanted(t *testing.T) {
	binDir := t.TempDir()
	if err := testserver.BuildPrograms(binDir); err != nil {
		t.Fatal(err)
	}
	for plant, want := range map[string]string{"loss": "has a loss", "duplicate": "has a duplicate"} {
		t.Run(plant, func(t *testing.T) {
			o := options{Seed: 1, Faults: 5, Only: "kill", Round: 5, Long: time.Second, Brief: time.Second, Pace: 200 * time.Millisecond,
				Plant: plant, Log: filepath.Join(t.TempDir(), "log")}
			err := run(t.Context(), binDir, o, io.Discard)
			if err == nil || !strings.Contains(err.Error(), "on shop-2: writer shop-1/a") || !strings.Contains(err.Error(), want) {
				t.Fatalf("got %v, want a report that shop-2 %s", err, want)
			}
		})
	}
}
