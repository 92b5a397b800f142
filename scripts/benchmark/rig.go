package main

import (
	"github.com/walpipe/walpipe/internal/testserver"
)

// serverSettings hold for every server, under the peers and walpipe alike.
// Durability is PostgreSQL's default.
var serverSettings = map[string]string{
	"shared_buffers": "256MB",
	"timezone":       "UTC",
	// Nothing periodic may fall into one run and miss the next.
	"autovacuum":         "off",
	"checkpoint_timeout": "1h",
	"max_wal_size":       "16GB",
	"min_wal_size":       "2GB",
	// Four subscriptions must start together; by default each may wait five seconds.
	"wal_retrieve_retry_interval": "10ms",
}

// A rig is what every trial shares: the programs, and a cluster for each node.
type rig struct {
	options
	binDir  string
	dumps   string // a temporary directory
	source  *testserver.Postgres
	targets []*testserver.Postgres
}

func startPostgres() (*testserver.Postgres, error) {
	return testserver.StartPostgres(testserver.PostgresOptions{Settings: serverSettings})
}

// firstTargets returns n target clusters, and starts those not needed before.
func (r *rig) firstTargets(n int) ([]*testserver.Postgres, error) {
	for len(r.targets) < n {
		target, err := startPostgres()
		if err != nil {
			return nil, err
		}
		r.targets = append(r.targets, target)
	}
	return r.targets[:n], nil
}

func (r *rig) close() {
	r.source.Close()
	for _, target := range r.targets {
		target.Close()
	}
}
