package main

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"runtime"
	"testing"
)

func TestPeakMemoryIsTheChildsOwn(t *testing.T) {
	const ballastMiB = 200
	ballast := bytes.Repeat([]byte{1}, ballastMiB<<20)
	defer runtime.KeepAlive(ballast)
	if own, err := peakMiB(os.Getpid()); err != nil || own < ballastMiB {
		t.Fatalf("holding %d MiB, this process peaks at %g MiB: %v", ballastMiB, own, err)
	}

	child := exec.CommandContext(t.Context(), "sh", "-c", "echo; exec sleep 60")
	stdout, err := child.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = child.Wait() })
	if _, err := io.ReadFull(stdout, make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	if peak, err := peakMiB(child.Process.Pid); err != nil || peak > ballastMiB/10 {
		t.Errorf("sleep peaks at %g MiB: %v", peak, err)
	}
}
