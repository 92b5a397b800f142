package pipe

import (
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/health"
)

// greet connects to the source that wrote an opening line, if it is still running.
func (in *intake) greet(opening *format.Control, fromFile bool) {
	in.closed, in.live, in.offered = false, false, !fromFile && socketName.MatchString(opening.Socket)
	if !in.offered {
		return
	}
	conn, err := net.Dial("unix", opening.Socket)
	if err != nil {
		slog.Debug("the source of this input cannot be reached, so it gets no acknowledgements", "cause", err)
		return
	}
	link := newLink(conn)
	_ = link.SetReadDeadline(time.Now().Add(greetingWait))
	if in.live = send(link, greeting{Token: opening.Token}) == nil; in.live {
		_, in.live = receive[greeting](link)
	}
	if !in.live {
		slog.Warn("the source does not take this sink's acknowledgements; it serves one sink, so fan out through NATS")
		_ = link.Close()
		return
	}
	_ = link.SetReadDeadline(time.Time{})
	go in.hearSource(link)
	in.greeted = &source{link, opening.Origin}
	signal(in.wake)
}

// hearSource takes the source's questions until it says goodbye or dies.
func (in *intake) hearSource(source *link) {
	for {
		switch message, ok := receive[greeting](source); {
		case !ok && !errors.Is(source.lines.Err(), net.ErrClosed):
			in.orphaned()
			return
		case message.Ask == askHeld:
			in.asked.Store(true)
			signal(in.wake)
		case message.Ask != askWorking:
			return
		case health.Check() == nil && (in.reach == nil || in.reach()):
			_ = send(source, Report{Answers: askWorking})
		}
	}
}
