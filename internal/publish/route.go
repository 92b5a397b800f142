package publish

import (
	"cmp"
	"context"
	"strings"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/lanes"
	"github.com/walpipe/walpipe/internal/pipe"
)

// share is a lane's part in the transaction being read.
type share struct {
	// touched means that it has rows, and gathers that it takes those of all its rule's partitions.
	touched, gathers bool
	// to is the lane that gets its rows, if it is not the default lane alone.
	to *lane
	// The fields of its stamp.
	carries, in []string
	by          string
}

func (s *share) isBarrier() bool { return len(s.carries)+len(s.in) > 0 }

// route writes each lane's part of a whole transaction.
func (s *splitter) route(ctx context.Context, rows func(each func(lane int, line []byte) error) error) error {
	begin, commit := headerOf(&s.beginParser, s.begin), headerOf(&s.commitParser, s.commit)
	if err := s.openLanes(ctx); err != nil {
		return err
	}
	whole := s.assign()
	if barrier := s.lanesWhere((*lane).isBarrier); len(barrier) > 0 {
		// They meet just before the commit. What a lane waits for is sent first, so a reader of one stream never waits for itself.
		before := s.current
		before.Position--
		if err := cmp.Or(s.level(ctx, barrier, before), flushAll(ctx, barrier)); err != nil {
			return err
		}
	}
	for _, l := range s.lanes {
		if l.to == l && l.touched || l.isBarrier() || s.current.Snapshot || l.isUnknown() { // the last, in an origin's very first transaction
			l.start(&begin, s.current)
		}
	}
	err := rows(func(number int, line []byte) (err error) {
		to := s.lanes[number].to
		if whole && to != s.lanes[0] {
			err = s.lanes[0].add(ctx, line)
		}
		if to != nil && err == nil {
			err = to.add(ctx, line)
		}
		return err
	})
	for i := 0; i < len(s.lanes) && err == nil && s.current.Snapshot; i++ {
		err = s.lanes[i].sendAllButCommit(ctx)
	}
	for i := 0; i < len(s.lanes) && err == nil; i++ {
		err = s.lanes[i].finish(ctx, &commit)
	}
	if err == nil && s.current.Snapshot { // so that a lane which lacks it can be told by the others' last messages
		err = flushAll(ctx, s.lanes)
	}
	if err == nil {
		s.passed(begin.Timestamp)
	}
	return err
}

// assign decides which lane carries which rows, and reports whether the default lane has them all.
func (s *splitter) assign() (whole bool) {
	first := s.lanes[0]
	first.to, whole = first, s.reach >= lanes.Touched && !s.current.Snapshot
	for _, rule := range s.plan.Rules {
		partitions := s.lanes[rule.First : rule.First+rule.Partitions]
		head := partitions[0]
		for _, l := range partitions {
			switch {
			case whole && rule.Stream == "": // whoever reads them reads the default lane too
			case head.gathers:
				if l.to = head; !s.current.Snapshot { // before which there is nothing
					l.yieldTo(head)
				}
			default:
				l.to, l.by = l, strings.Join(rule.Key, ",")
			}
			if whole && (l.touched || head.gathers || s.reach == lanes.All) {
				l.yieldTo(first)
			}
		}
	}
	return whole
}

// yieldTo makes the carrier wait until l has all before the transaction, and l until the carrier has the transaction.
func (l *lane) yieldTo(carrier *lane) {
	if l != carrier {
		carrier.carries, l.in = append(carrier.carries, l.name), append(l.in, carrier.name)
	}
}

// routeMessage writes a logical message that stands outside any transaction.
func (s *splitter) routeMessage(ctx context.Context, line []byte) error {
	message, err := s.beginParser.Parse(line[:len(line)-1])
	if err := cmp.Or(err, s.openLanes(ctx)); err != nil {
		return err
	}
	first := s.lanes[0]
	if stamp, due := first.stamp(s.current); due {
		first.part = format.AppendMessage(first.part[:0], new(message.Header()), &stamp, false, message.Prefix, message.Content)
		err = first.pack(ctx, &pipe.Transaction{Stamp: stamp}, first.part)
	}
	if err == nil {
		s.passed(s.timestamp)
	}
	return err
}

func (s *splitter) passed(timestamp []byte) {
	if s.current.Position > s.through.Position {
		s.through, s.timestamp = s.current, append(s.timestamp[:0], timestamp...)
	}
}

// openLanes starts the chain of each lane that has no message, from where the input starts. The others pass over what they have.
func (s *splitter) openLanes(ctx context.Context) error {
	if s.opened {
		return nil
	}
	if s.opened = true; s.current.Snapshot {
		return nil
	}
	s.through = s.current
	s.through.Position = s.current.Prev
	unknown := s.lanesWhere((*lane).isUnknown)
	return cmp.Or(s.level(ctx, unknown, s.through), flushAll(ctx, unknown))
}

// level gives a heartbeat to each lane that is before a position.
func (s *splitter) level(ctx context.Context, which []*lane, to format.Stamp) (err error) {
	for i := 0; i < len(which) && err == nil && to.Position != 0; i++ {
		err = which[i].beat(ctx, to, s.timestamp)
	}
	return err
}

func (s *splitter) lanesWhere(is func(*lane) bool) (found []*lane) {
	for _, l := range s.lanes {
		if is(l) {
			found = append(found, l)
		}
	}
	return found
}

func flushAll(ctx context.Context, which []*lane) (err error) {
	for i := 0; i < len(which) && err == nil; i++ {
		err = which[i].flush(ctx, false)
	}
	return err
}
