package pipe

import (
	"context"
	"time"

	"github.com/walpipe/walpipe/format"
)

// SinkIsOrdered waits for a sink that may be late, and reports whether there is one that makes lanes wait for one another.
func (o *Output) SinkIsOrdered(ctx context.Context) (bool, error) {
	if !o.HasReported() {
		if err := o.AwaitSink(ctx, time.Until(o.opened.Add(greetingWait))); err != nil {
			return false, err
		}
	}
	return o.HasReported() && o.acks.ordered, nil
}

// SinkDatabase names what the sink writes to, or is empty until it has reported. Any goroutine may call it.
func (o *Output) SinkDatabase() string {
	o.acks.mu.Lock()
	defer o.acks.mu.Unlock()
	return o.acks.database
}

// AskHeld returns the positions of a sink that has reported, as they are now. An error is the end of the sink.
func (o *Output) AskHeld(ctx context.Context) ([]format.Stamp, error) {
	if err := o.Flush(); err != nil {
		return nil, err
	}
	_ = send(o.acks.sink, greeting{Ask: askHeld}) // a failure shows as the end of the conversation
	select {
	case answer := <-o.acks.answers:
		return answer.Held, nil
	case <-o.acks.ended:
		return nil, errSinkGone
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// SinkWorks reports whether the sink has lately said that it is at work, and asks it again. Any goroutine may call it.
func (o *Output) SinkWorks(lately time.Duration) bool {
	if !o.HasSink() {
		return false
	}
	if o.acks.pinging.CompareAndSwap(false, true) {
		go func() { // a frozen sink's socket fills up in the end
			_ = send(o.acks.sink, greeting{Ask: askWorking})
			o.acks.pinging.Store(false)
		}()
	}
	return time.Since(time.Unix(0, o.acks.workingAt.Load())) < lately
}
