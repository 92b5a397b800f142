package publish

import (
	"cmp"
	"context"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/pipe"
)

// ageing is a position that the broker has acknowledged, but may not have synced to disk before ripe.
type ageing struct {
	stamp format.Stamp
	ripe  time.Time
}

func (s *subject) age(stamp format.Stamp, ripe time.Time) {
	if n := len(s.ageing); n > 0 && s.ageing[n-1].ripe.Unix() == ripe.Unix() {
		s.ageing = s.ageing[:n-1] // one a second is enough
	}
	if stamp.Position != 0 {
		s.ageing = append(s.ageing, ageing{stamp, ripe})
	}
}

// loadAges takes up what earlier runs left ageing, by the broker's clock, so that short runs advance the slot too.
func (p *publisher) loadAges(ctx context.Context, s *subject) error {
	info, err := p.stream.Info(ctx)
	if err != nil {
		return err
	}
	s.seen, s.changed, s.ageing = time.Now(), true, nil
	brokerNow := cmp.Or(info.TimeStamp, s.seen) // nats-server 2.9 does not tell
	remaining := func(m broker.Stored) time.Duration { return p.hold - brokerNow.Sub(m.Time) }
	old, err := p.stream.LastWhere(ctx, s.name, s.last, func(m broker.Stored) bool { return remaining(m) <= 0 })
	for _, m := range []broker.Stored{old, s.last} {
		if m.Sequence != 0 && m.Refused == nil {
			s.ageing = append(s.ageing, ageing{m.Held, s.seen.Add(remaining(m))})
		}
	}
	return err
}

// report calls a position safe once the broker has been seen to hold it after it was ripe.
func (p *publisher) report() (report pipe.Report) {
	for _, s := range p.subjects {
		if s.changed && s.last.Held.Position != 0 {
			report.Held = append(report.Held, s.last.Held)
		}
		ripe := 0
		for ripe < len(s.ageing) && !s.ageing[ripe].ripe.After(s.seen) {
			ripe++
		}
		if ripe > 0 {
			report.Safe = append(report.Safe, s.ageing[ripe-1].stamp)
		}
		s.changed, s.ageing = false, s.ageing[ripe:]
	}
	return report
}

// Tick implements pipe.Sink.
func (p *publisher) Tick(ctx context.Context) (pipe.Report, error) {
	if err := p.confirm(ctx); err != nil {
		return pipe.Report{}, err
	}
	return p.report(), nil
}

// confirm asks the broker whether it still has what is ripe, where there has been nothing to send.
func (p *publisher) confirm(ctx context.Context) error {
	for _, s := range p.subjects {
		if len(s.ageing) == 0 || time.Since(s.seen) < time.Second || p.conn.IsConnected() && time.Now().Before(s.ageing[0].ripe) {
			continue
		}
		if err := p.checkStillHeld(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// checkStillHeld fails if the subject no longer ends with our last message.
func (p *publisher) checkStillHeld(ctx context.Context, s *subject) error {
	return p.retry(ctx, func(ctx context.Context) error {
		_, err := p.recheck(ctx, s, broker.Envelope{})
		return err
	})
}

// Holds implements pipe.Sink.
func (p *publisher) Holds(ctx context.Context, origin string) (pipe.Report, error) {
	var names []string
	if err := p.retry(ctx, func(ctx context.Context) (err error) {
		if names = []string{p.stream.SubjectOf(origin)}; origin == "" {
			names, err = p.stream.Subjects(ctx)
		}
		return err
	}); err != nil {
		return pipe.Report{}, err
	}
	for _, name := range names {
		s, err := p.load(ctx, name)
		if err == nil {
			err = s.checkNotSplit()
		}
		if err != nil {
			return pipe.Report{}, err
		}
		s.changed = true
	}
	report := p.report()
	report.Forgetful = p.stream.CachedInfo().State.FirstSeq > 1
	return report, nil
}
