package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/walpipe/walpipe/internal/testserver"
)

const diskBytes = 256 << 20

// smallDisk is a tmpfs in a mount namespace of its own, which takes no privileges and goes when
// its holder does. Where namespaces are forbidden it is a directory, and a file size limit stands in.
type smallDisk struct {
	dir    string
	holder *testserver.Process
}

func mountSmallDisk(dir string) (*smallDisk, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	answer, stdout, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	cmd := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c",
		`mount -t tmpfs -o "size=$1" tmpfs "$0" && echo && exec sleep infinity`, dir, fmt.Sprint(diskBytes))
	cmd.Stdout = stdout
	holder, err := testserver.Spawn(cmd, syscall.SIGKILL)
	if stdout.Close(); err != nil || !bufio.NewScanner(answer).Scan() {
		fmt.Fprintln(os.Stderr, "No file system can be mounted here, so a file size limit stands in for a full disk.")
		return &smallDisk{dir: dir}, nil
	}
	return &smallDisk{fmt.Sprintf("/proc/%d/root%s", holder.PID(), dir), holder}, nil
}

func (d *smallDisk) close() {
	if d.holder != nil {
		_ = d.holder.Stop(syscall.SIGKILL)
	}
}

// fullMessage is what a write fails with after fill.
func (d *smallDisk) fullMessage() string {
	if d.holder == nil {
		return syscall.EFBIG.Error()
	}
	return syscall.ENOSPC.Error()
}

// fill leaves the process that is writing to file about this much room.
func (d *smallDisk) fill(file *os.File, writer *testserver.Process, room int64) error {
	if d.holder == nil {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		limit := uint64(info.Size() + room)
		if err := unix.Prlimit(writer.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: limit}, nil); !errors.Is(err, unix.ESRCH) {
			return err
		}
		return nil
	}
	ballast, err := os.Create(d.ballastPath())
	if err != nil {
		return err
	}
	defer ballast.Close()
	for size, step := int64(0), int64(diskBytes); step > room; {
		if err := unix.Fallocate(int(ballast.Fd()), 0, size, step); err == nil {
			size += step
		} else if errors.Is(err, unix.ENOSPC) {
			step /= 2
		} else if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return nil
}

func (d *smallDisk) makeRoom() error { return os.RemoveAll(d.ballastPath()) }

func (d *smallDisk) ballastPath() string { return filepath.Join(d.dir, "ballast") }
