package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/lanes"
	"github.com/walpipe/walpipe/internal/pipe"
)

// splitter is the sink that divides one origin into lanes.
type splitter struct {
	*run
	lanes []*lane
	// origin is empty until the lanes have been loaded. All that is known of it has reached through.
	origin  string
	through format.Stamp
	// opened means that every lane's chain has a start. Until then, through says nothing of those that lack one.
	opened bool

	// The transaction being read.
	current       format.Stamp
	skipping      bool
	begin, commit []byte
	reach         lanes.Reach
	spool         spool // open if it is larger than a batch

	beginParser, commitParser format.Parser
	// timestamp is that of the last transaction, which heartbeats repeat so that they tell the true lag.
	timestamp []byte
}

func newSplitter(r *run) *splitter {
	s := &splitter{run: r}
	for _, name := range r.plan.Layout.Lanes() {
		s.lanes = append(s.lanes, &lane{publisher: r.newPublisher(format.LaneStream(name), new(pipe.Tally)), name: name, layout: r.plan.Layout, isSplit: len(r.plan.Rules) > 0})
	}
	return s
}

// NewLines implements pipe.Sink.
func (s *splitter) NewLines() *addressed[lanes.Place] {
	return &addressed[lanes.Place]{address: s.plan.NewSorter().Sort}
}

// Deliver implements pipe.Sink.
func (s *splitter) Deliver(ctx context.Context, batch *pipe.Batch[*addressed[lanes.Place]]) (pipe.Report, error) {
	var refusal error
	for i := 0; i < len(batch.Transactions) && refusal == nil; i++ {
		t := &batch.Transactions[i]
		if refusal = s.take(ctx, t, batch.Lines); refusal != nil {
			refusal = fmt.Errorf("%w (%s)", refusal, t.At)
		}
	}
	if refusal != nil && !isGap(refusal) { // a lane may be in the middle of a transaction, so nothing more is sent
		s.opened = false
		return s.report(), refusal
	}
	err := flushAll(ctx, s.lanes)
	s.opened = s.opened && err == nil
	return s.report(), cmp.Or(err, refusal)
}

func isGap(err error) bool {
	_, is := errors.AsType[*format.GapError](err)
	return is
}

// take keeps a transaction back until its end, since its last row can decide where the first one goes.
func (s *splitter) take(ctx context.Context, t *pipe.Transaction, lines *addressed[lanes.Place]) (err error) {
	if !t.Continued {
		if err := s.judge(ctx, t); err != nil {
			return err
		}
		if t.Unfinished && !s.skipping {
			if s.spool.Spool, err = broker.NewSpool(); err != nil {
				return err
			}
		}
	}
	if !t.Unfinished && s.spool.Spool != nil {
		defer func() { s.spool.Close(); s.spool = spool{} }()
	}
	if !t.Unfinished && !t.Aborted {
		s.tally.Count(!s.skipping)
	}
	if t.Aborted || s.skipping {
		return nil
	}
	marks := lines.marks[t.From:t.To]
	for _, m := range marks {
		s.note(m, lines.line(m))
	}
	rows := func(each func(lane int, line []byte) error) (err error) {
		for i := 0; i < len(marks) && err == nil; i++ {
			if m := marks[i]; m.action != format.Begin && m.action != format.Commit {
				err = each(m.to.Lane, lines.line(m))
			}
		}
		return err
	}
	switch {
	case t.Loose:
		return s.routeMessage(ctx, lines.line(marks[0]))
	case s.spool.Spool == nil:
		return s.route(ctx, rows)
	}
	if err := rows(s.spool.add); err != nil || t.Unfinished {
		return err
	}
	return s.route(ctx, s.spool.each)
}

func (s *splitter) judge(ctx context.Context, t *pipe.Transaction) error {
	if err := s.load(ctx, t.Stamp.Origin, t.Stamp.Batch); err != nil {
		return err
	}
	mayFork := s.current.Position == 0 || t.Stamp.Timeline != s.current.Timeline
	s.current, s.skipping, s.reach = t.Stamp, false, lanes.Alone
	for _, l := range s.lanes {
		if l.share = (share{}); mayFork { // one that is ahead of the others may hold what the origin has lost
			if _, err := t.Stamp.Follows(l.whole); err != nil && !isGap(err) {
				return err
			}
		}
	}
	if s.through.Position != 0 {
		taken, err := t.Stamp.Follows(s.through)
		if err != nil {
			return err
		}
		s.skipping = !taken && s.opened
	}
	return nil
}

func (s *splitter) note(m mark[lanes.Place], line []byte) {
	switch m.action {
	case format.Begin:
		s.begin = append(s.begin[:0], line...)
	case format.Commit:
		s.commit = append(s.commit[:0], line...)
	default:
		l := s.lanes[m.to.Lane]
		l.touched, l.gathers = true, l.gathers || m.to.Reach == lanes.Partitions
		s.reach = max(s.reach, m.to.Reach)
		for _, rule := range m.to.Rules {
			for _, concerned := range s.lanes[rule.First : rule.First+rule.Partitions] {
				concerned.touched = true
			}
		}
	}
}
