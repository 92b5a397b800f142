// Package pipeline joins programs with plain pipes, as a shell does.
package pipeline

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/walpipe/walpipe/internal/testserver"
)

// A Stage is one program of a pipeline.
type Stage struct {
	Name    string
	Process *testserver.Process // nil until started

	cmd *exec.Cmd
	log strings.Builder
}

// A Pipeline is `a | b | c`. Errors quote the standard error of stages that had none set.
type Pipeline struct {
	Stages []*Stage
}

// New returns a pipeline that has not started.
func New(commands ...*exec.Cmd) *Pipeline {
	p := &Pipeline{}
	for _, cmd := range commands {
		stage := &Stage{Name: filepath.Base(cmd.Path), cmd: cmd}
		if cmd.Stderr == nil {
			cmd.Stderr = &stage.log
		}
		p.Stages = append(p.Stages, stage)
	}
	return p
}

// String returns the pipeline as one would type it.
func (p *Pipeline) String() string {
	var commands []string
	for _, stage := range p.Stages {
		words := []string{stage.Name}
		for _, arg := range stage.cmd.Args[1:] {
			if strings.ContainsAny(arg, " ?&*;()") {
				arg = "'" + arg + "'"
			}
			words = append(words, arg)
		}
		commands = append(commands, strings.Join(words, " "))
	}
	return strings.Join(commands, " | ")
}

// Run runs the pipeline to its end.
func (p *Pipeline) Run() error {
	if err := p.Start(); err != nil {
		return err
	}
	return p.Wait()
}

// Wait blocks until every started stage has ended, and fails unless all did with status 0.
func (p *Pipeline) Wait() error {
	var failures []error
	for _, stage := range p.Stages {
		if stage.Process == nil {
			continue
		}
		if err := stage.Process.Wait(); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w\n%s", stage.Name, err, strings.TrimSpace(stage.log.String())))
		}
	}
	return errors.Join(failures...)
}

// Start starts every stage.
func (p *Pipeline) Start() error {
	// Only the stages may hold the pipes, or none would see its neighbour end.
	var pipeEnds []*os.File
	defer func() {
		for _, end := range pipeEnds {
			end.Close()
		}
	}()
	for i, stage := range p.Stages {
		if i+1 < len(p.Stages) {
			r, w, err := os.Pipe()
			if err != nil {
				return err
			}
			pipeEnds = append(pipeEnds, r, w)
			stage.cmd.Stdout, p.Stages[i+1].cmd.Stdin = w, r
		}
		process, err := testserver.Spawn(stage.cmd, syscall.SIGKILL)
		if err != nil {
			return err
		}
		stage.Process = process
	}
	return nil
}
