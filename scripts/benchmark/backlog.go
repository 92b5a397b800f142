package main

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/walpipe/walpipe/internal/testserver"
)

const (
	publication = "bench"
	backlogSlot = "backlog" // never read: each trial reads a copy
	stream      = "BENCH"
)

// A backlog is a workload's writes, waiting in the source's WAL. The source holds one at a time.
type backlog struct {
	*rig
	workload  workload
	digest    string            // of the source's rows
	templates map[template]bool // made so far
	published *testserver.NATS  // holds the whole backlog, once a trial has asked for that
	rowLines  *rowLines         // as the first contender to print them did
	event     *nats.Msg         // one of natspub --events, for its peer to repeat
	fleet
}

type template struct {
	target *testserver.Postgres
	name   string
}

func (r *rig) newBacklog(ctx context.Context, w workload) (*backlog, error) {
	b := &backlog{rig: r, workload: w, templates: map[template]bool{}}
	if err := r.dropSlots(ctx, "true"); err != nil {
		return nil, err
	}
	if err := w.create(ctx, r.source, benchDB, true); err != nil {
		return nil, err
	}
	// The checkpoint comes first so that the backlog has the same full-page images whatever ran before.
	err := execute(ctx, r.source.DSN(benchDB), "CREATE PUBLICATION "+publication+" FOR ALL TABLES", "CHECKPOINT",
		fmt.Sprintf("SELECT pg_create_logical_replication_slot('%s', 'pgoutput')", backlogSlot))
	if err != nil {
		return nil, err
	}
	if w.transactions > 0 {
		if err := w.write(ctx, r.source); err != nil {
			return nil, err
		}
	}
	if err := execute(ctx, r.source.DSN(benchDB), insertMarker(endOfBacklog)); err != nil {
		return nil, err
	}
	return b, b.takeDigest(ctx)
}

func (b *backlog) close() {
	if b.published != nil {
		b.published.Close()
	}
}

func (b *backlog) takeDigest(ctx context.Context) (err error) {
	b.digest, err = testserver.Digest(ctx, b.source.DSN(benchDB))
	return err
}

// copySlot makes a slot that stands before the backlog.
func (b *backlog) copySlot(ctx context.Context, name, plugin string) error {
	return execute(ctx, b.source.DSN(benchDB),
		fmt.Sprintf("SELECT pg_copy_logical_replication_slot('%s', '%s', false, '%s')", backlogSlot, name, plugin))
}

// dropSlots drops the source's slots that meet an SQL condition, once their readers have gone.
func (r *rig) dropSlots(ctx context.Context, condition string) error {
	dsn := r.source.DSN(adminDB)
	if err := await(ctx, dsn, "SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE active OR temporary)"); err != nil {
		return err
	}
	return execute(ctx, dsn, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE "+condition)
}

// resetTarget gives a target the tables, and if seeded the rows, that the source had before the backlog.
func (b *backlog) resetTarget(ctx context.Context, target *testserver.Postgres, seeded bool) error {
	from := template{target, "unseeded"}
	if seeded {
		from.name = "seeded"
	}
	if !b.templates[from] {
		if err := b.workload.create(ctx, target, from.name, seeded); err != nil {
			return err
		}
		b.templates[from] = true
	}
	return recreate(ctx, target, benchDB, from.name)
}

func checkRows(ctx context.Context, target *testserver.Postgres, digest string) error {
	got, err := testserver.Digest(ctx, target.DSN(benchDB))
	if err == nil && got != digest {
		return fmt.Errorf("the rows differ: the target holds\n%sbut the source holds\n%s", got, digest)
	}
	return err
}
