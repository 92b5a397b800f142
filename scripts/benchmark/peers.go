package main

import "fmt"

const trialSlot = "trial"

func arrangeWal2json(t *trial) error { return t.arrangeRecvlogical("wal2json", "format-version=2") }

func arrangePgoutput(t *trial) error {
	return t.arrangeRecvlogical("pgoutput", "proto_version=1", "publication_names="+publication)
}

func (t *trial) arrangeRecvlogical(plugin string, options ...string) error {
	dsn, err := t.sourceDSN()
	if err != nil {
		return err
	}
	if err := t.copySlot(t.Context, trialSlot, plugin); err != nil {
		return err
	}
	args := []string{"--dbname", dsn, "--slot", trialSlot, "--start", "--no-loop", "--file=-"}
	for _, option := range options {
		args = append(args, "--option", option)
	}
	return t.intoPipe(t.Command(t.source.Bin("pg_recvlogical"), args...), plugin == "wal2json")
}

// arrangeSubscriptions leaves a disabled subscription, with default options, on every worker.
func arrangeSubscriptions(t *trial) error {
	for i, worker := range t.workers {
		slot := fmt.Sprint(trialSlot, i)
		if !t.contender.snapshot {
			if err := t.copySlot(t.Context, slot, "pgoutput"); err != nil {
				return err
			}
		}
		err := execute(t.Context, worker.DSN(benchDB), fmt.Sprintf(
			"CREATE SUBSCRIPTION bench CONNECTION '%s' PUBLICATION %s WITH (enabled = false, slot_name = %s, create_slot = %t, copy_data = %[4]t)",
			t.source.DSN(benchDB), publication, slot, t.contender.snapshot))
		if err != nil {
			return err
		}
	}
	t.subscribed = true
	return nil
}
