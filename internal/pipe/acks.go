package pipe

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
)

var (
	errSinkGone   = fault.Restart(errors.New("the reader of standard output has ended"))
	errNoSink     = fault.RestartAfter(errors.New("no walpipe sink has connected"), "check that standard output leads to pgapply or natspub")
	errSinkFailed = errors.New("the sink has stopped with an error; its own message says what to do")
)

// acks is the source's record of what its sink has said.
type acks struct {
	listener net.Listener
	token    string
	claimed  atomic.Bool
	sink     *link // set once connected is closed

	connected, reported, ended chan struct{}

	answers chan Report
	// workingAt is when the sink last answered askWorking, in Unix nanoseconds.
	workingAt atomic.Int64
	pinging   atomic.Bool

	mu         sync.Mutex
	ordered    bool
	database   string
	first      format.Ledger
	safe       format.Ledger
	forgetful  bool
	failed     bool
	done       bool
	lastReport time.Time
}

func newAcks() *acks {
	return &acks{
		connected: make(chan struct{}), reported: make(chan struct{}), ended: make(chan struct{}),
		safe: format.Ledger{}, answers: make(chan Report, 1),
	}
}

// listen admits the first sink that knows the token, and calls gone when that sink hangs up.
func (a *acks) listen(gone func()) (err error) {
	a.token = rand.Text()
	if a.listener, err = net.Listen("unix", newSocketName()); err != nil {
		return fmt.Errorf("listen for acknowledgements: %w", err)
	}
	go func() {
		for {
			conn, err := a.listener.Accept()
			if err != nil {
				return
			}
			go a.serve(newLink(conn), gone)
		}
	}()
	return nil
}

func (a *acks) serve(sink *link, gone func()) {
	defer func() { _ = sink.Close() }()
	_ = sink.SetReadDeadline(time.Now().Add(greetingWait))
	hello, ok := receive[greeting](sink)
	if !ok || subtle.ConstantTimeCompare([]byte(hello.Token), []byte(a.token)) != 1 || a.claimed.Swap(true) {
		return
	}
	_ = sink.SetReadDeadline(time.Time{})
	_ = send(sink, hello) // a failure shows at the next read
	a.sink = sink
	close(a.connected)
	for report, ok := receive[Report](sink); ok; report, ok = receive[Report](sink) {
		switch report.Answers {
		case askWorking:
			a.workingAt.Store(time.Now().UnixNano())
		case askHeld:
			a.answers <- report // one is asked at a time
		default:
			a.record(report)
		}
	}
	close(a.ended)
	gone()
}

func (a *acks) record(report Report) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.first == nil {
		a.first, a.forgetful, a.ordered, a.database = format.Ledger{}, report.Forgetful, report.Ordered, report.Database
		for _, stamp := range report.Held {
			a.first[stamp.Origin] = stamp
		}
		close(a.reported)
	}
	for _, stamp := range report.Safe {
		a.safe[stamp.Origin] = stamp
	}
	a.done, a.failed, a.lastReport = report.Done, report.Failed, time.Now()
}

// Held returns what the sink held when it connected, and false until it has said so.
func (o *Output) Held() (format.Ledger, bool) {
	o.acks.mu.Lock()
	defer o.acks.mu.Unlock()
	return maps.Clone(o.acks.first), o.acks.first != nil
}

// Safe returns the position up to which the source may forget an origin's changes.
func (o *Output) Safe(origin string) format.LSN {
	o.acks.mu.Lock()
	defer o.acks.mu.Unlock()
	return o.acks.safe[origin].Position
}

// HasReported is true once Held has an answer.
func (o *Output) HasReported() bool { return isClosed(o.acks.reported) }

// SinkIsNew is true if a sink has answered, and has never held what it did not name.
func (o *Output) SinkIsNew() bool { return o.HasSink() && o.HasReported() && !o.acks.forgetful }

// HasSink is true once a walpipe sink has connected.
func (o *Output) HasSink() bool { return isClosed(o.acks.connected) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
