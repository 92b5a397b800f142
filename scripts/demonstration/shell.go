package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/walpipe/walpipe/scripts/internal/pipeline"
)

// shell prints and runs pipelines like `set -ex`: after a failure it does nothing more.
type shell struct{ *pipeline.Group }

func (sh shell) comment(text string) {
	if sh.Context.Err() == nil {
		fmt.Printf("\n# %s\n", text)
	}
}

func (sh shell) write(dir, name, content string) {
	path := filepath.Join(dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		sh.Fail(err)
	} else if sh.Context.Err() == nil {
		fmt.Printf("$ cat %s\n%s", name, content)
	}
}

func (sh shell) run(commands ...*exec.Cmd) { sh.execute(commands, "", (*pipeline.Pipeline).Run) }

func (sh shell) background(commands ...*exec.Cmd) { sh.execute(commands, " &", sh.Start) }

func (sh shell) execute(commands []*exec.Cmd, suffix string, start func(*pipeline.Pipeline) error) {
	if sh.Context.Err() != nil {
		return
	}
	p := pipeline.New(commands...)
	fmt.Printf("$ %s%s\n", p, suffix)
	if err := start(p); err != nil {
		sh.Fail(err)
	}
}
