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

func findInstallation(findBinDir func() (string, error)) (*installation, error) {
	binDir, err := findBinDir()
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
	if dir, err := binDirFrom("WALPIPE_TEST_PGBIN"); dir != "" || err != nil {
		return dir, err
	}
	return SystemBinDir()
}

// SystemBinDir finds the machine's own server, which has wal2json where a build for another version may not.
func SystemBinDir() (string, error) {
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

// NextBinDir finds the version to upgrade to, and to replicate to: $WALPIPE_TEST_PGBIN_NEXT, else the usual one.
func NextBinDir() (string, error) {
	if dir, err := binDirFrom("WALPIPE_TEST_PGBIN_NEXT"); dir != "" || err != nil {
		return dir, err
	}
	return PostgresBinDir()
}

// HasWal2json reports whether the server can load that plugin.
func (p *Postgres) HasWal2json() bool {
	dir, _ := output(exec.Command(p.Bin("pg_config"), "--pkglibdir")) // without it, the file is not found
	_, err := os.Stat(filepath.Join(dir, "wal2json.so"))
	return err == nil
}

// binDirFrom returns "" if the variable is not set.
func binDirFrom(variable string) (string, error) {
	dir := os.Getenv(variable)
	if dir == "" {
		return "", nil
	}
	if !holdsServer(dir) {
		return "", fmt.Errorf("%s: no PostgreSQL server in %s", variable, dir)
	}
	return filepath.Abs(dir)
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
