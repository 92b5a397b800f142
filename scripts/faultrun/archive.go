package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// archive is `pgcapture --slot archive >> file` on a disk that can fill, and a plain database that replays the file.
type archive struct {
	*node
	disk    *smallDisk
	file    *os.File
	capture *supervised
}

func (f *fleet) addArchive() (err error) {
	a := &f.archive
	a.node = &node{name: "archive", server: f.workers()[0].server}
	if a.disk, err = mountSmallDisk(filepath.Join(f.dir, "disk")); err != nil {
		return err
	}
	f.cleanups = append(f.cleanups, a.disk.close)
	if a.file, err = os.OpenFile(filepath.Join(a.disk.dir, "lines"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	f.cleanups = append(f.cleanups, func() { _ = a.file.Close() })
	a.capture = f.supervise("archive", func() []*exec.Cmd { return []*exec.Cmd{f.captureToArchive()} })
	f.pipelines = append(f.pipelines, a.capture)
	return nil
}

func (f *fleet) captureToArchive(args ...string) *exec.Cmd {
	cmd := f.command("pgcapture", append(args, "--source", f.main().dsn(), "--slot", "archive", "--table", "public.*", "--keyless", "full")...)
	cmd.Stdout = f.archive.file
	return cmd
}

// rebuildArchive starts the file with a snapshot, for an empty database.
func (f *fleet) rebuildArchive() error {
	return inOrder(
		func() error { return f.createDatabase(f.archive.node) },
		func() error { return f.exec(f.archive.node, ledgerSchema) },
		func() error { return f.archive.file.Truncate(0) },
		func() error { return f.once(f.captureToArchive("--snapshot", "--until", "now")) })
}

// replayArchive finishes the file, applies it and starts the next. The database must then have all that main had.
func (f *fleet) replayArchive() error {
	a := &f.archive
	a.capture.stop()
	defer a.capture.start()
	want, err := f.auditAll(f.main())
	if err != nil {
		return err
	}
	if err := inOrder(
		func() error { return f.once(f.captureToArchive("--until", "now")) },
		func() error { return f.once(f.command("pgapply", "--target", a.dsn(), a.file.Name())) },
		func() error { return a.file.Truncate(0) },
	); err != nil {
		return err
	}
	got, err := f.auditAll(a.node)
	for writer, account := range got {
		if account.Transactions < want[writer].Transactions {
			return fmt.Errorf("the archive ends at transaction %d of %s, and main had %d", account.Transactions, writer, want[writer].Transactions)
		}
	}
	return err
}
