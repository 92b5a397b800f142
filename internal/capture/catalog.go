package capture

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
)

// catalog is an ordinary connection for what the replication protocol does not tell.
// It closes when idle, since an open session would hold up a smart shutdown.
type catalog struct {
	source *pgx.ConnConfig
	// hidden excludes tables that are published and yet not to be written.
	hidden pattern.Filter
	// typeNames and sentTypeNames belong to the goroutine that translates.
	typeNames     map[uint32]map[int32]string
	sentTypeNames map[uint32]string

	mu   sync.Mutex
	conn *pgx.Conn
	idle *time.Timer
}

func newCatalog(source *pgx.ConnConfig) *catalog {
	c := &catalog{source: source, typeNames: map[uint32]map[int32]string{}, sentTypeNames: map[uint32]string{}}
	c.idle = time.AfterFunc(time.Hour, c.close)
	return c
}

func (c *catalog) use(ctx context.Context, work func(*pgx.Conn) error) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.idle.Reset(time.Second)
	if c.conn == nil || c.conn.IsClosed() {
		if c.conn, err = postgres.Connect(ctx, c.source); err != nil {
			return err
		}
	}
	return work(c.conn)
}

func (c *catalog) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		postgres.Close(c.conn.PgConn())
		c.conn = nil
	}
}
