package pipeline

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/walpipe/walpipe/internal/testserver"
)

// Main builds walpipe into a temporary directory and calls run with it. Ctrl-C
// ends run's context, not the program, so that run can remove its servers.
func Main(run func(ctx context.Context, binDir string) error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	ctx = untilOutputCloses(ctx)
	err := withPrograms(ctx, run)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "stopped:", err)
		os.Exit(1)
	}
}

// untilOutputCloses ends the context under `| head`. A closed socket raises SIGPIPE too, and must not.
func untilOutputCloses(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	broken := make(chan os.Signal, 1)
	signal.Notify(broken, syscall.SIGPIPE)
	go func() {
		for range broken {
			if closed, _ := unix.Poll([]unix.PollFd{{Fd: int32(syscall.Stdout)}, {Fd: int32(syscall.Stderr)}}, 0); closed > 0 {
				cancel(errors.New("the reader of the output has ended"))
			}
		}
	}()
	return ctx
}

func withPrograms(ctx context.Context, run func(context.Context, string) error) error {
	binDir, err := os.MkdirTemp("", "walpipe-bin-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(binDir)
	fmt.Fprintln(os.Stderr, "Building walpipe and starting throwaway servers (the first time, nats-server is built too).")
	if err := testserver.BuildPrograms(binDir); err != nil {
		return err
	}
	return run(ctx, binDir)
}
