package testserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
)

// ErrNoPostgres says that the machine has no PostgreSQL server.
var ErrNoPostgres = errors.New("no PostgreSQL server found: run `sudo apt-get install postgresql`, " +
	"or set WALPIPE_TEST_PGBIN to the directory that holds initdb")

// installation is a set of PostgreSQL binaries and the user to run them as.
type installation struct {
	binDir      string
	major       int
	gatesPlugin bool                // has output_plugin_libraries
	owner       *syscall.Credential // nil unless we are root, which PostgreSQL refuses
}

func findInstallation() (*installation, error) {
	binDir, err := PostgresBinDir()
	if err != nil {
		return nil, err
	}
	postgres := filepath.Join(binDir, "postgres")
	version, err := output(exec.Command(postgres, "--version"))
	if err != nil {
		return nil, err
	}
	major, err := strconv.Atoi(regexp.MustCompile(`\d+`).FindString(version))
	if err != nil {
		return nil, fmt.Errorf("no version number in %q", version)
	}
	settings, err := output(exec.Command(postgres, "--describe-config"))
	if err != nil {
		return nil, err
	}
	owner, err := unprivilegedUser()
	if err != nil {
		return nil, err
	}
	return &installation{binDir, major, strings.Contains(settings, "output_plugin_libraries"), owner}, nil
}

// PostgresBinDir finds the server's binaries: in $WALPIPE_TEST_PGBIN, else the
// newest of Debian's, else by pg_config or PATH.
func PostgresBinDir() (string, error) {
	if dir := os.Getenv("WALPIPE_TEST_PGBIN"); dir != "" {
		if !holdsServer(dir) {
			return "", fmt.Errorf("WALPIPE_TEST_PGBIN: no PostgreSQL server in %s", dir)
		}
		return filepath.Abs(dir)
	}
	for major := 99; major >= 10; major-- {
		if dir := fmt.Sprintf("/usr/lib/postgresql/%d/bin", major); holdsServer(dir) {
			return dir, nil
		}
	}
	if dir, err := output(exec.Command("pg_config", "--bindir")); err == nil && holdsServer(dir) {
		return dir, nil
	}
	if postgres, err := exec.LookPath("postgres"); err == nil {
		if postgres, err = filepath.EvalSymlinks(postgres); err == nil {
			return filepath.Dir(postgres), nil
		}
	}
	return "", ErrNoPostgres
}

func holdsServer(dir string) bool {
	_, err := exec.LookPath(filepath.Join(dir, "postgres"))
	return err == nil
}

func unprivilegedUser() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("PostgreSQL does not run as root: %w", err)
	}
	uid, uidErr := strconv.ParseUint(nobody.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(nobody.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}
