package broker

import (
	"time"
)

// Timeout is how long a request of this size may take, on the worst link worth supporting.
func (c *Conn) Timeout(size int) time.Duration {
	return c.Patience + time.Duration(size/(8<<10))*time.Second
}

const leastPatience, mostPatience = 3 * time.Second, 3 * time.Minute

func (c *Conn) ranOutOfPatience() {
	next := min(2*c.Patience, mostPatience)
	if c.Moved {
		next = max(c.Patience/2, leastPatience)
	}
	c.dialer.patience.Store(int64(next))
}
