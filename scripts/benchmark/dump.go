package main

import (
	"os"
	"os/exec"
	"path/filepath"
)

func (r *rig) dumpDir() string { return filepath.Join(r.dumps, "dump") }

// dumpAlone leaves out walpipe's own objects, as a snapshot does.
func dumpAlone(t *trial) error {
	return t.clockDump(t.dumpDir(), t.Command(t.source.Bin("pg_dump"), "--dbname", t.source.DSN(benchDB),
		"--format=directory", "--file", t.dumpDir(), jobs, "--exclude-schema=walpipe", "--no-publications"))
}

func takeSnapshot(t *trial) error { return t.clockDump(t.snapshotDir(), t.snapshotCommand(t.source)) }

func restoreAlone(t *trial) error {
	return t.clockRestore(t.Command(t.source.Bin("pg_restore"), "--dbname", t.workers[0].DSN(benchDB), jobs, t.dumpDir()))
}

func restoreSnapshot(t *trial) error { return t.clockRestore(t.restoreCommand(t.workers[0])) }

// clockDump checks nothing: the restore that follows in the same run does.
func (t *trial) clockDump(dir string, cmd *exec.Cmd) error {
	return inOrder(
		func() error { return t.makeMain(t.source) },
		func() error { return os.RemoveAll(dir) },
		func() error { return t.clockCommand(cmd) },
	)
}

func (t *trial) clockRestore(cmd *exec.Cmd) error {
	return inOrder(
		func() error { return recreate(t.Context, t.workers[0], benchDB, emptyDB) },
		func() error { return t.clockCommand(cmd) },
		t.check,
	)
}

func dumpRows(r *results, w workload) []row {
	const limit = 1.2
	return []row{
		overheadRow("snapshot", r.of(w, pgDump), r.of(w, ownDump), limit),
		overheadRow("restore", r.of(w, pgRestore), r.of(w, ownRestore), limit),
	}
}
