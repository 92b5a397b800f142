package main

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"syscall"
	"time"

	"github.com/walpipe/walpipe/internal/testserver"
)

// pickStage returns a stage's name, and a function that signals it as soon as it is running.
func (f *fleet) pickStage(r *rand.Rand) (string, func(syscall.Signal) (*testserver.Process, error)) {
	p := pick(r, f.pipelines)
	commands := p.commands()
	stage := r.IntN(len(commands))
	name := p.name + " " + filepath.Base(commands[stage].Path)
	return name, func(sig syscall.Signal) (process *testserver.Process, err error) {
		err = f.await(func() error {
			if process = p.signal(stage, sig); process == nil {
				return notYet(name + " runs")
			}
			return nil
		})
		return process, err
	}
}

func (f *fleet) killStage(r *rand.Rand, _ time.Duration) injection {
	name, signal := f.pickStage(r)
	return injection{target: name, inject: func() error {
		_, err := signal(syscall.SIGKILL)
		return err
	}}
}

func (f *fleet) freezeStage(r *rand.Rand, length time.Duration) injection {
	name, signal := f.pickStage(r)
	return injection{target: name, inject: func() error {
		process, err := signal(syscall.SIGSTOP)
		if err == nil {
			f.sleep(length)
			process.Signal(syscall.SIGCONT)
		}
		return err
	}}
}

func (f *fleet) runSecondCopy(r *rand.Rand, length time.Duration) injection {
	n := pick(r, f.nodes)
	original := pick(r, []*supervised{n.down, n.up})
	return injection{target: original.name, inject: func() error {
		second := f.supervise(original.name+" (second)", original.commands)
		second.start()
		f.sleep(time.Second + length)
		second.stop()
		return nil
	}}
}

// fillDisk must stop the archive's pgcapture. It goes on with the same file once there is room.
func (f *fleet) fillDisk(r *rand.Rand, _ time.Duration) injection {
	a, room := &f.archive, 1+r.Int64N(8<<10)
	return injection{target: "archive pgcapture", detail: fmt.Sprint("room for ", room, " bytes"), inject: func() error {
		defer a.capture.expect(a.disk.fullMessage())()
		var limited *testserver.Process
		if err := f.await(func() error {
			if a.capture.isHalted() {
				return a.disk.makeRoom()
			}
			if process := a.capture.signal(0, 0); process != nil && process != limited {
				if err := a.disk.fill(a.file, process, room); err != nil {
					return err
				}
				limited = process
			}
			return notYet("a full disk stops pgcapture")
		}); err != nil {
			return err
		}
		a.capture.stop()
		a.capture.start()
		return nil
	}}
}
