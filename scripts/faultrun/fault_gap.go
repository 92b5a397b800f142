package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"
)

// These are the faults that may rightly stop a node, each followed by what docs/runbook.md says to do.

// deleteBrokerStore must heal, or stop with a gap those workers that are behind the slot.
// Half of the time, one is put behind it first.
func (f *fleet) deleteBrokerStore(r *rand.Rand, _ time.Duration) injection {
	behind := []*node{pick(r, f.workers())}[:r.IntN(2)]
	return injection{target: "broker's store", detail: fmt.Sprint(len(behind), " workers behind"), inject: func() error {
		for _, n := range f.workers() {
			defer n.down.expect("gap in walpipe@")()
		}
		for _, n := range behind {
			if err := f.leaveBehind(n); err != nil {
				return err
			}
		}
		if err := f.withBrokerDown(f.broker.Kill, func() error { return os.RemoveAll(f.broker.StoreDir) }); err != nil {
			return err
		}
		for _, n := range behind {
			if n.down.start(); n.down.awaitHalt() != nil {
				return fmt.Errorf("%s lacks transactions that are gone, and did not stop with a gap", n.name)
			}
		}
		for _, n := range f.workers() {
			if err := f.awaitFreshDelivery(n); err != nil {
				return err
			}
		}
		return f.rebuild(slices.DeleteFunc(slices.Clone(f.workers()), func(n *node) bool { return !n.down.isHalted() })...)
	}}
}

// awaitFreshDelivery waits for a transaction that main has yet to commit, which only a working stream can bring.
func (f *fleet) awaitFreshDelivery(n *node) error {
	w := f.main().writers[0]
	last := w.committed.Load()
	for w.committed.Load() <= last+1 && f.sleep(writePause) {
	}
	return f.awaitDelivery(n, []*writer{w})
}

// leaveBehind stops a worker's reading, and lets the slot pass it without the wait for --hold.
func (f *fleet) leaveBehind(n *node) error {
	stopAll(n.down, f.main().down)
	defer f.main().down.start()
	if err := f.awaitFreshDelivery(f.main()); err != nil {
		return err
	}
	commands := f.main().down.commands()
	commands[0].Args = append(commands[0].Args, "--until", "now")
	commands[1].Args = append(commands[1].Args, "--hold", "0s")
	return f.once(commands...)
}

// invalidateSlots lets max_slot_wal_keep_size take the WAL from under the running captures, which must say so.
func (f *fleet) invalidateSlots(*rand.Rand, time.Duration) injection {
	main, captures := f.main(), []*supervised{f.main().down, f.archive.capture}
	return injection{target: "main's slots", inject: func() error {
		for _, p := range captures {
			defer p.expect("has been invalidated")()
		}
		if err := inOrder(
			func() error {
				return f.exec(main, "ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()")
			},
			func() error { return f.await(f.loseSlotsWAL) },
			func() error {
				return f.exec(main, "ALTER SYSTEM RESET max_slot_wal_keep_size", "SELECT pg_reload_conf()")
			},
			main.down.awaitHalt, f.archive.capture.awaitHalt,
			func() error { return f.schemactl(main, "cleanup", "--slot", "walpipe") },
			func() error { return f.schemactl(main, "cleanup", "--slot", "archive") },
			func() error { return f.schemactl(main, "reconcile", "topology.yaml") },
			f.rebuildArchive,
		); err != nil {
			return err
		}
		stopAll(captures...)
		f.streams.Add(1)
		for _, p := range captures {
			p.start()
		}
		return f.rebuild(f.workers()...)
	}}
}

func (f *fleet) loseSlotsWAL() error {
	if err := f.exec(f.main(), "SELECT pg_switch_wal()", "CHECKPOINT"); err != nil {
		return err
	}
	valid, err := f.count(f.main(), "SELECT count(*) FROM pg_replication_slots WHERE wal_status <> 'lost' AND NOT temporary")
	if err == nil && valid > 0 {
		return notYet("main's slots are invalid")
	}
	return err
}
