package subscribe

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/fault"
)

// The members of a group call out to one another, and each works out the same shares from the calls that it hears.
// While they disagree, two may read one subject. That only wastes work: the sink's position decides what is applied.
const (
	callEvery = 250 * time.Millisecond
	// silence is how long a member may go unheard, or its sink not answer, before others take its share.
	silence = 3 * time.Second
	leaving = " leaves"
)

var errShareChanged = errors.New("this member's share has changed")

// share is the subjects that a member reads until ended is cancelled.
type share struct {
	subjects []string
	ended    context.Context
}

// group is this natssub's membership.
type group struct {
	dialer        *broker.Dialer
	stream, topic string
	sinkWorks     func() bool
	// database is part of each call. Members that feed another are no help to this one, whatever their group is called.
	database func() string
	// self starts with the time, so that a standby that joins later leaves a single subject where it is.
	self           string
	heard          map[string]time.Time
	shares         chan share // holds the newest
	subjects, mine []string
	size           int
	end            context.CancelFunc
}

func (s *subscriber) newGroup() *group {
	return &group{
		dialer: s.dialer, stream: s.config.Stream, topic: "walpipe-group." + s.config.Stream + "." + s.config.Group,
		sinkWorks: func() bool { return s.out.SinkWorks(silence) && s.out.HasReported() },
		database:  s.out.SinkDatabase,
		self:      fmt.Sprintf("%016x-%s", time.Now().UnixNano(), rand.Text()[:8]), shares: make(chan share, 1),
	}
}

// run keeps the membership, on a connection of its own, which a reader that waits for its sink does not hold up.
func (g *group) run(ctx context.Context) error {
	return fault.Retry(ctx, broker.Transient, func() error {
		conn, err := g.dialer.Dial()
		if err != nil {
			return err
		}
		defer conn.Close()
		return conn.Do(ctx, func(ctx context.Context) error { return g.attend(ctx, conn) })
	})
}

func (g *group) attend(ctx context.Context, conn *broker.Conn) error {
	calls := make(chan *nats.Msg, 4096)
	if _, err := conn.Conn().ChanSubscribe(g.topic, calls); err != nil {
		return err
	}
	defer func() {
		_ = conn.Conn().Publish(g.topic, []byte(g.call()+leaving)) // or they notice the silence
		_ = conn.Conn().FlushTimeout(time.Second)
	}()
	g.heard = map[string]time.Time{}
	joined, listed := time.Now(), time.Time{}
	for tick := time.Tick(callEvery); ; {
		call := g.call()
		if !g.sinkWorks() {
			call += leaving
		}
		if err := conn.Conn().Publish(g.topic, []byte(call)); err != nil {
			return err
		}
		before := time.Now()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick:
		}
		if time.Since(before) > silence { // it is this process that was frozen
			joined = time.Now()
		}
		g.listen(calls)
		if time.Since(listed) > time.Second || len(g.subjects) == 0 {
			if err := g.listSubjects(ctx, conn); err != nil {
				return err
			}
			listed = time.Now()
		}
		if time.Since(joined) > callEvery*5/2 { // by when all have called
			g.divide()
		}
	}
}

func (g *group) call() string { return g.database() + " " + g.self }

func (g *group) listen(calls chan *nats.Msg) {
	for len(calls) > 0 {
		call, isOurs := strings.CutPrefix(string((<-calls).Data), g.database()+" ")
		if member, left := strings.CutSuffix(call, leaving); left {
			delete(g.heard, member)
		} else if isOurs {
			g.heard[member] = time.Now()
		}
	}
	maps.DeleteFunc(g.heard, func(_ string, at time.Time) bool { return time.Since(at) > silence })
}

func (g *group) listSubjects(ctx context.Context, conn *broker.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	stream, err := conn.OpenStream(ctx, g.stream)
	var subjects []string
	if err == nil {
		subjects, err = stream.Subjects(ctx)
	}
	if err == nil {
		g.subjects = subjects
	} else if broker.Transient(err) { // the stream is not there yet, or has no leader: the reader says so, and the calls go on
		return nil
	}
	return err
}

// divide deals the subjects out in turn.
func (g *group) divide() {
	members := slices.Sorted(maps.Keys(g.heard))
	turn, isMember := slices.BinarySearch(members, g.self)
	var mine []string
	for i := turn; isMember && i < len(g.subjects); i += len(members) {
		mine = append(mine, g.subjects[i])
	}
	same := g.end != nil && slices.Equal(mine, g.mine)
	if !same || len(members) != g.size {
		g.size = len(members)
		slog.Info("the group shares the stream's subjects", "members", g.size, "share", len(mine), "of", len(g.subjects))
	}
	if same {
		return
	}
	select {
	case <-g.shares:
	default:
	}
	if g.end != nil {
		g.end()
	}
	next := share{subjects: mine}
	next.ended, g.end = context.WithCancel(context.Background())
	g.mine = mine
	g.shares <- next
}
