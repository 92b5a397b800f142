package testserver

import (
	"bytes"
	"io"
	"time"
)

// SetRoundTrip puts the server this far away for new connections. Unlike Slow, it leaves them their bandwidth.
func (p *Proxy) SetRoundTrip(d time.Duration) { p.distance.Store(int64(d / 2)) }

// copyLate writes each piece a fixed time after it was read, with many on their way at once.
func copyLate(dst io.WriteCloser, src io.Reader, delay time.Duration) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 256)
	go func() {
		defer close(pieces)
		buffer := make([]byte, 64<<10)
		for n, err := src.Read(buffer); err == nil; n, err = src.Read(buffer) {
			pieces <- piece{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	for next := range pieces {
		time.Sleep(time.Until(next.due))
		if _, err := dst.Write(next.data); err != nil {
			_ = dst.Close() // which ends the other direction, and with it src
		}
	}
}
