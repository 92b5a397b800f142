package main

import (
	"os/exec"
	"time"
)

// clock meters work that ends by itself.
func (t *trial) clock(work func() error) error {
	return inOrder(t.checkpoint, t.startMeter, work, t.stopMeter)
}

// clockCommand meters a program. Its CPU time includes its children's; its peak memory is its own.
func (t *trial) clockCommand(cmd *exec.Cmd) error {
	p := t.profiled(cmd)
	stage := p.Stages[0]
	var peak float64
	err := t.clock(func() error {
		if err := p.Start(); err != nil {
			return err
		}
		ended := make(chan error, 1)
		go func() { ended <- p.Wait() }()
		for {
			// The peak goes with the process, so the last reading stands.
			if now, err := peakMiB(stage.Process.PID()); err == nil {
				peak = now
			}
			select {
			case err := <-ended:
				return err
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	if err == nil {
		t.sample[cpuOf(stage.Name)] = (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
		t.sample[memoryOf(stage.Name)] = peak
	}
	return err
}
