package testserver

import (
	"io"
	"sync/atomic"
	"time"
)

// impairment is how a proxy delays what it has read, until over is closed.
type impairment struct {
	latency        time.Duration
	bytesPerSecond int // 0 lets nothing through
	over           chan struct{}
}

// BlackHole lets nothing through, not even a hang-up. Heal delivers what waited, as TCP would; Cut loses it.
func (p *Proxy) BlackHole() { p.impair(&impairment{over: make(chan struct{})}) }

// Slow delays and throttles each connection until Heal.
func (p *Proxy) Slow(latency time.Duration, bytesPerSecond int) {
	p.impair(&impairment{latency, bytesPerSecond, make(chan struct{})})
}

func (p *Proxy) impair(next *impairment) {
	if previous := p.impairment.Swap(next); previous != nil {
		close(previous.over)
	}
}

// delay takes as long as this many bytes need to cross the link.
func (p *Proxy) delay(size int) {
	i := p.impairment.Load()
	if i == nil {
		return
	}
	var passed <-chan time.Time
	if i.bytesPerSecond > 0 {
		passed = time.After(i.latency + time.Duration(size)*time.Second/time.Duration(i.bytesPerSecond))
	}
	select {
	case <-passed:
	case <-i.over:
	}
}

// linkReader is one direction of a proxied connection.
type linkReader struct {
	proxy *Proxy
	src   io.Reader
	count *atomic.Int64
}

func (r linkReader) Read(buf []byte) (int, error) {
	n, err := r.src.Read(buf)
	r.count.Add(int64(n))
	r.proxy.delay(n)
	return n, err
}
