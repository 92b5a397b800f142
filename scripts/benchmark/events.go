package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// eventsFromFile has natspub do no more than its peer: both start from messages that are at hand.
func eventsFromFile(t *trial) error {
	path := filepath.Join(t.dumps, "lines")
	if t.event == nil {
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		defer file.Close()
		cmd, err := t.pgcapture(trialSlot, "--until", "now")
		if err != nil {
			return err
		}
		cmd.Stdout = file
		if err := offTheClock(cmd); err != nil {
			return err
		}
	}
	return inOrder(func() error { return t.startBroker() },
		func() error { return t.clockCommand(t.natspub(t.broker, stream, "--events", path)) }, t.countEvents)
}

func eventsFromSlot(t *trial) error {
	cmd, err := t.pgcapture(trialSlot, "--until", "now")
	if err != nil {
		return err
	}
	return inOrder(func() error { return t.startBroker() }, func() error {
		return t.clock(func() error {
			return t.profiled(cmd, t.natspub(t.broker, stream, "--events")).Run()
		})
	}, t.countEvents)
}

func (t *trial) withJetStream(use func(jetstream.JetStream) error) error {
	conn, err := nats.Connect(t.broker.URL)
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	return use(js)
}

func (w workload) bulkRows() int { return w.transactions * rowsPerBulk }

// countEvents checks that the stream has every row, and keeps one message for the peer to repeat.
func (t *trial) countEvents() error {
	return t.withJetStream(func(js jetstream.JetStream) error {
		s, err := js.Stream(t.Context, stream)
		if err != nil {
			return err
		}
		subject := "walpipe." + stream + ".public.event.insert"
		info, err := s.Info(t.Context, jetstream.WithSubjectFilter(subject))
		if err != nil {
			return err
		} else if got := int(info.State.Subjects[subject]); got != t.workload.bulkRows() {
			return fmt.Errorf("the stream has %d events, not %d", got, t.workload.bulkRows())
		}
		if t.sample[rowsMoved] = float64(t.workload.bulkRows()); t.event != nil {
			return nil
		}
		stored, err := s.GetMsg(t.Context, info.State.Msgs/2)
		if err == nil { // as many bytes as headers and body together
			size := (&nats.Msg{Header: stored.Header, Data: stored.Data}).Size()
			t.event = &nats.Msg{Subject: subject, Data: append(stored.Data, make([]byte, size-len(stored.Data))...)}
		}
		return err
	})
}

// publishBare is the least that a JetStream client can do: no header, no id and no guard of the order.
func publishBare(t *trial) error {
	if err := t.startBroker(stream); err != nil {
		return err
	}
	return inOrder(func() error {
		return t.withJetStream(func(js jetstream.JetStream) error {
			return t.clock(func() error {
				for range t.workload.bulkRows() {
					if _, err := js.PublishAsync(t.event.Subject, t.event.Data, jetstream.WithStallWait(time.Minute)); err != nil {
						return err
					}
				}
				select {
				case <-js.PublishAsyncComplete():
					return nil
				case <-t.Context.Done():
					return context.Cause(t.Context)
				}
			})
		})
	}, t.countEvents)
}

func eventRows(r *results, w workload) []row {
	rate := func(c contender) float64 { return r.of(w, c).median(rowsMoved) / r.of(w, c).median(seconds) }
	measure := func(c contender) row {
		return row{{"Run", c.name}, {"Seconds", spread(r.of(w, c), seconds)}, {"A second", fixed(rate(c), 0)}, {"Of the bare rate", fixed(rate(c)/rate(barePublishes), 2)}}
	}
	return []row{
		measure(barePublishes).untargeted(),
		measure(fileEvents).judged("100,000 a second, and 0.8 of the bare rate", rate(fileEvents) >= max(100_000, 0.8*rate(barePublishes))),
		measure(slotEvents).judged("100,000 a second", rate(slotEvents) >= 100_000),
	}
}
