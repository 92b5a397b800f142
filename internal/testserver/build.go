package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// startDir lies in the module, where a test may no longer be by the time it needs the go command.
var startDir, _ = os.Getwd()

// BuildPrograms builds every program under cmd/ into dir.
func BuildPrograms(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	// Stamping fails in a checkout that another user owns.
	_, err = goCommand("build", "-buildvcs=false", "-ldflags=-w", "-o", dir+"/", "github.com/walpipe/walpipe/cmd/...")
	return err
}

func goCommand(args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	cmd.Dir = startDir
	return output(cmd)
}

// output runs cmd and returns what it printed. An error quotes its standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(stdout)), nil
}
