package main

import (
	"os"
	"path/filepath"
)

// rebuild is the runbook's way out of a gap: main gets all that the workers have written, and they start from a new snapshot.
func (f *fleet) rebuild(workers ...*node) error {
	if len(workers) == 0 {
		return nil
	}
	var pipelines []*supervised
	for _, n := range workers {
		n.application.Lock()
		defer n.application.Unlock()
		if err := f.awaitDelivery(f.main(), n.writers); err != nil {
			return err
		}
		pipelines = append(pipelines, n.down, n.up)
	}
	stopAll(pipelines...)
	if err := f.restore(workers...); err != nil {
		return err
	}
	for _, p := range pipelines {
		p.start()
	}
	f.rebuilt += len(workers)
	return nil
}

func (f *fleet) restore(workers ...*node) error {
	snapshot := filepath.Join(f.dir, "snapshot")
	defer os.RemoveAll(snapshot)
	if err := f.schemactl(f.main(), "snapshot", snapshot); err != nil {
		return err
	}
	for _, n := range workers {
		if err := inOrder(
			func() error { return f.createDatabase(n) },
			func() error { return f.schemactl(n, "restore", snapshot, "--node", n.name) },
			func() error { return f.exec(n, dropJournalTrigger) },
		); err != nil {
			return err
		}
	}
	return nil
}
