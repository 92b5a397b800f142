package pipe

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
)

const (
	// Brief is how long a source waits for a sink whose lateness only costs re-reading.
	Brief = 15 * time.Millisecond

	greetingWait = 5 * time.Second
	// lastCall is how long after opening a short run still expects a sink.
	lastCall = 400 * time.Millisecond
	// closingWait bounds the wait for a sink that has gone silent.
	closingWait = time.Minute
)

// AwaitSink gives a sink the time to connect, counted from when the reader takes
// the opening line, and then waits for what it holds.
func (o *Output) AwaitSink(ctx context.Context, wait time.Duration) error {
	if o.acks.listener == nil {
		return nil
	}
	for unreadBytes(o.file) > 0 && time.Since(o.opened) < greetingWait && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	select {
	case <-o.acks.connected:
	case <-time.After(wait):
		if !o.HasSink() {
			return nil
		}
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-o.acks.reported:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close ends the output in good order, and waits for the sink's last word. It
// fails if the sink ended without taking everything.
func (o *Output) Close() error {
	if o.opened.IsZero() {
		return nil
	}
	if o.acks.listener != nil {
		defer func() { _ = o.acks.listener.Close() }()
	}
	if err := o.Abort(); err != nil {
		return err
	}
	o.Buffer = format.AppendControl(o.Buffer, format.Control{Event: format.Close})
	if err := o.Flush(); err != nil {
		return err
	}
	if o.syncer != nil {
		return o.syncer.stop()
	}
	if o.acks.listener == nil {
		return nil
	}
	// Standard input may be the same socket, so closing alone would not end it.
	_ = unix.Shutdown(int(o.file.Fd()), unix.SHUT_WR)
	_ = o.file.Close()
	return o.awaitLastReport()
}

func (o *Output) awaitLastReport() error {
	if !o.HasSink() {
		select {
		case <-o.acks.connected:
		case <-time.After(time.Until(o.opened.Add(lastCall))):
			return nil
		}
	}
	_ = send(o.acks.sink, greeting{}) // goodbye: if we give up waiting, that is no death
	for {
		select {
		case <-o.acks.ended:
			if !o.acks.done {
				return errSinkGone
			}
			return nil
		case <-time.After(closingWait):
		}
		o.acks.mu.Lock()
		silent := time.Since(o.acks.lastReport) > closingWait
		o.acks.mu.Unlock()
		if silent {
			slog.Warn("the sink has not acknowledged everything; the rest will be sent again")
			return nil
		}
	}
}

// Outcome turns the error that ended a source into its result. A signal is a clean end
// unless the source was to reach a given point. If a person must act, the sink is told.
func (o *Output) Outcome(ctx context.Context, err error, bounded bool) error {
	if (errors.Is(err, errSinkGone) || errors.Is(context.Cause(ctx), errSinkGone)) && o.HasSink() {
		select {
		case <-o.acks.ended:
			if status, _ := fault.Classify(err); o.acks.failed && (status != fault.ExitAct || errors.Is(err, context.Canceled)) {
				return errSinkFailed
			}
		case <-time.After(time.Second):
		}
	}
	if cause := context.Cause(ctx); cause != nil && (errors.Is(err, context.Canceled) || errors.Is(err, errSinkGone)) {
		if bounded || fault.IsClassified(cause) {
			return cause
		}
		return nil
	}
	if status, _ := fault.Classify(err); err != nil && status == fault.ExitAct && o.HasSink() && o.Abort() == nil {
		o.Buffer = format.AppendControl(o.Buffer, format.Control{Event: format.Close, Failed: true})
		_, _ = o.Flush(), send(o.acks.sink, greeting{}) // err is what matters
	}
	return err
}

// watchReader notices a reader that ends while there is nothing to write, as `head` does.
func (o *Output) watchReader(ctx context.Context) {
	raw, err := o.file.SyscallConn()
	for tick := time.Tick(500 * time.Millisecond); err == nil && ctx.Err() == nil; <-tick {
		err = raw.Control(func(fd uintptr) {
			if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, 0); n > 0 {
				o.gone()
			}
		})
	}
}
