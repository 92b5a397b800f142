package pipeline

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

// A Group is pipelines that run in the background until Finish. A stage that
// ends sooner fails the group, which ends Context and kills the rest.
type Group struct {
	Context context.Context
	Fail    context.CancelCauseFunc

	pipelines []*Pipeline
	finishing atomic.Bool
}

// NewGroup returns an empty group that ends with ctx at the latest.
func NewGroup(ctx context.Context) *Group {
	g := &Group{}
	g.Context, g.Fail = context.WithCancelCause(ctx)
	return g
}

// Command returns a command that is killed soon after the group fails.
func (g *Group) Command(path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(g.Context, path, args...)
	// The first stage to end is often a victim; the culprit needs a moment to say why.
	cmd.Cancel, cmd.WaitDelay = nil, time.Second
	return cmd
}

// Start runs a pipeline of the group's commands in the background.
func (g *Group) Start(p *Pipeline) error {
	g.pipelines = append(g.pipelines, p)
	if err := p.Start(); err != nil {
		return err
	}
	for _, stage := range p.Stages {
		go func() {
			_ = stage.Process.Wait() // Finish reports it
			if !g.finishing.Load() {
				g.Fail(fmt.Errorf("%s ended early", stage.Name))
			}
		}()
	}
	return nil
}

// Stages returns everything that Start has started.
func (g *Group) Stages() []*Stage {
	var stages []*Stage
	for _, p := range g.pipelines {
		stages = append(stages, p.Stages...)
	}
	return stages
}

// Finish ends the group, given the outcome of the caller's own work. After
// success each pipeline must drain, as on Ctrl-C, and end with status 0.
func (g *Group) Finish(outcome error) error {
	defer g.Fail(nil)
	g.finishing.Store(true)
	if outcome != nil {
		g.Fail(outcome)
	}
	overdue := time.AfterFunc(time.Minute, func() { g.Fail(errors.New("stages still ran a minute after SIGINT")) })
	defer overdue.Stop()
	var failures []error
	for _, p := range g.pipelines {
		if first := p.Stages[0].Process; first != nil {
			failures = append(failures, first.Stop(syscall.SIGINT))
		}
		failures = append(failures, p.Wait())
	}
	return errors.Join(context.Cause(g.Context), errors.Join(failures...))
}
