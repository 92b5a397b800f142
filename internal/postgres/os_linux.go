package postgres

import (
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// limitSilence ends a connection whose peer takes no data. Keepalives probe only an idle
// one, and the kernel would go on sending to a host that has vanished for a quarter of an hour.
func limitSilence(network, _ string, socket syscall.RawConn) error {
	const limit = 90 * time.Second
	if !strings.HasPrefix(network, "tcp") {
		return nil
	}
	return socket.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds())) // some sandboxes lack it
	})
}
