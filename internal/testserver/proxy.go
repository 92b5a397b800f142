package testserver

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A Proxy stands before a server on loopback, to count its traffic, or to cut, stall or slow it.
type Proxy struct {
	Port int

	serverPort         int
	listener           net.Listener
	toServer, toClient atomic.Int64
	relays             sync.WaitGroup
	distance           atomic.Int64               // one way, in nanoseconds
	impairment         atomic.Pointer[impairment] // nil on a sound link

	mu    sync.Mutex
	isCut bool
	open  map[net.Conn]struct{}
}

// StartProxy forwards connections to the server on serverPort.
func StartProxy(serverPort int) (*Proxy, error) {
	listener, err := net.Listen("tcp", loopback(0))
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		Port:       listener.Addr().(*net.TCPAddr).Port,
		serverPort: serverPort,
		listener:   listener,
		open:       map[net.Conn]struct{}{},
	}
	p.relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.relays.Go(func() { p.relay(client) })
		}
	})
	return p, nil
}

// Route rewrites the server's DSN or URL to go through the proxy.
func (p *Proxy) Route(url string) string {
	return strings.Replace(url, loopback(p.serverPort), loopback(p.Port), 1)
}

// BytesToServer returns how much the clients have sent.
func (p *Proxy) BytesToServer() int64 { return p.toServer.Load() }

// BytesToClient returns how much the server has sent.
func (p *Proxy) BytesToClient() int64 { return p.toClient.Load() }

// Cut drops every connection, and hangs up on new ones until Heal.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isCut = true
	for conn := range p.open {
		conn.Close()
	}
	p.impair(nil)
}

// Heal lets everything through again.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isCut = false
	p.impair(nil)
}

// Close ends the proxy. Its counts are final afterwards.
func (p *Proxy) Close() {
	p.listener.Close()
	p.Cut()
	p.relays.Wait()
}

func (p *Proxy) relay(client net.Conn) {
	defer p.release(client)
	p.delay(0) // a server hears of no connection through a black hole
	if !p.admit(client) {
		return
	}
	server, err := net.Dial("tcp", loopback(p.serverPort))
	if err != nil {
		return
	}
	defer p.release(server)
	if !p.admit(server) {
		return
	}
	p.relays.Go(func() { p.forward(server, client, &p.toServer) })
	p.forward(client, server, &p.toClient)
}

func (p *Proxy) admit(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open[conn] = struct{}{}
	return !p.isCut
}

func (p *Proxy) release(conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, conn)
	conn.Close()
}

// forward copies until either side fails, which the other then sees as a hang-up.
func (p *Proxy) forward(dst, src net.Conn, count *atomic.Int64) {
	if oneWay := time.Duration(p.distance.Load()); oneWay > 0 {
		copyLate(dst, linkReader{p, src, count}, oneWay)
	} else {
		_, _ = io.Copy(dst, linkReader{p, src, count})
	}
	dst.Close()
}
