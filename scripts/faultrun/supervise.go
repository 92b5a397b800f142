package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/testserver"
	"github.com/walpipe/walpipe/scripts/internal/pipeline"
)

// supervised is a pipeline that starts again after status 75 or a signal. Any other end
// fails the run, unless a fault has said which message to expect: then it stays halted.
type supervised struct {
	fleet    *fleet
	name     string
	commands func() []*exec.Cmd

	current          atomic.Pointer[pipeline.Pipeline]
	expected         atomic.Pointer[string]
	stopping, halted atomic.Bool
	ended            chan struct{}
}

func (f *fleet) supervise(name string, commands func() []*exec.Cmd) *supervised {
	return &supervised{fleet: f, name: name, commands: commands}
}

func (s *supervised) start() {
	const restartPause = 100 * time.Millisecond
	s.stopping.Store(false)
	s.halted.Store(false)
	s.ended = make(chan struct{})
	go func() {
		defer close(s.ended)
		for !s.stopping.Load() && !s.halted.Load() {
			if err := s.runOnce(); err != nil {
				s.fleet.fail(fmt.Errorf("%s: %w", s.name, err))
			}
			if !s.fleet.sleep(restartPause) {
				return
			}
		}
	}()
}

func (s *supervised) runOnce() error {
	commands := s.commands()
	logs := make([]stageLog, len(commands))
	for i, cmd := range commands {
		logs[i] = stageLog{log: s.fleet.log, who: s.name + " " + filepath.Base(cmd.Path)}
		cmd.Stderr = &logs[i]
	}
	p := pipeline.New(commands...)
	if err := p.Start(); err != nil {
		return err
	}
	s.current.Store(p)
	restart, complaints := false, ""
	for i, stage := range p.Stages {
		if exit, failed := errors.AsType[*exec.ExitError](stage.Process.Wait()); failed {
			s.fleet.log.say(logs[i].who, exit.Error())
			if restart = true; exit.Exited() && exit.ExitCode() != fault.ExitRestart {
				complaints += fmt.Sprintf("\n%s ended with %v:\n%s", stage.Name, exit, logs[i].end)
			}
		}
	}
	switch expected := s.expected.Load(); {
	case complaints != "" && expected != nil && strings.Contains(complaints, *expected):
		s.halted.Store(true)
	case complaints != "":
		return errors.New("no fault calls for this stop:" + complaints)
	case !restart && !s.stopping.Load():
		return errors.New("every stage ended with status 0, so nothing would restart them")
	}
	return nil
}

// expect lets the pipeline halt with this message, until the returned function is called.
func (s *supervised) expect(message string) (forbid func()) {
	s.expected.Store(&message)
	return func() { s.expected.Store(nil) }
}

func (s *supervised) isHalted() bool { return s.halted.Load() }

func (s *supervised) awaitHalt() error {
	return s.fleet.await(func() error {
		if !s.isHalted() {
			return notYet(fmt.Sprintf("%s stops with %q", s.name, *s.expected.Load()))
		}
		return nil
	})
}

// signal returns the process that got it, or nil if that stage is not running.
func (s *supervised) signal(stage int, sig syscall.Signal) *testserver.Process {
	if p := s.current.Load(); p != nil && stage < len(p.Stages) && p.Stages[stage].Process.Signal(sig) {
		return p.Stages[stage].Process
	}
	return nil
}

// stop asks the source to drain, and kills what is left after a while, as a service manager does.
func (s *supervised) stop() {
	const grace = 2 * time.Second
	if s.ended == nil {
		return
	}
	s.stopping.Store(true)
	for s.signal(0, syscall.SIGTERM); ; {
		select {
		case <-s.ended:
			return
		case <-time.After(grace):
			for stage := range s.commands() {
				s.signal(stage, syscall.SIGKILL)
			}
		}
	}
}

func stopAll(pipelines ...*supervised) {
	var stopping sync.WaitGroup
	for _, p := range pipelines {
		stopping.Go(p.stop)
	}
	stopping.Wait()
}
