// Package testserver runs throwaway PostgreSQL and NATS servers on loopback for
// the tests, the benchmark and the demo. It needs Linux.
package testserver

import (
	"fmt"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

// patience is long because crash recovery on a busy machine is slow.
const patience = 2 * time.Minute

// A Process is a child that cannot outlive this program, even after kill -9.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// Spawn starts cmd, which gets the signal orphaned when this program dies. It
// has its own process group, so Ctrl-C leaves the order of shutdown to the caller.
func Spawn(cmd *exec.Cmd, orphaned syscall.Signal) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = orphaned
	cmd.SysProcAttr.Setpgid = true

	p := &Process{cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The kernel sends Pdeathsig when the forking thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends sig, and reports whether the process was still there to get it.
func (p *Process) Signal(sig syscall.Signal) bool { return p.cmd.Process.Signal(sig) == nil }

// Wait blocks until the process has ended, and fails unless its status was 0.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Stop sends sig and waits. It fails only if the process then had to be killed.
func (p *Process) Stop(sig syscall.Signal) error {
	p.Signal(sig)
	select {
	case <-p.done:
		return nil
	case <-time.After(patience):
		_ = p.cmd.Process.Kill()
		<-p.done
		return fmt.Errorf("%s still ran %s after signal %q", p.cmd.Path, patience, sig)
	}
}

func (p *Process) running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}
