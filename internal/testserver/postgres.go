package testserver

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// PostgresOptions changes a server from its defaults: wal_level=logical, UTF8,
// locale C, trust authentication, superuser postgres, full durability.
type PostgresOptions struct {
	Settings   map[string]string // for postgresql.conf, unquoted
	InitdbArgs []string          // follow the defaults, and so override them
	HBA        string            // replaces pg_hba.conf
	// Programs finds the version to run, if that is not PostgresBinDir's.
	Programs func() (string, error)
}

// Postgres is a throwaway cluster that listens on loopback TCP alone.
type Postgres struct {
	Port int
	Dir  string // the data directory

	server
	install *installation
}

// StartPostgres creates a cluster and returns once it accepts connections.
func StartPostgres(opts PostgresOptions) (*Postgres, error) {
	if opts.Programs == nil {
		opts.Programs = PostgresBinDir
	}
	return startCluster(opts.Programs, func(p *Postgres) error { return p.initdb(opts) })
}

// DSN returns the superuser's URL for a database.
func (p *Postgres) DSN(db string) string {
	return "postgres://postgres@" + loopback(p.Port) + "/" + url.PathEscape(db) + "?sslmode=disable"
}

// Bin returns the path of a program, such as psql, of the server's version.
func (p *Postgres) Bin(name string) string { return filepath.Join(p.install.binDir, name) }

// Version returns the major version.
func (p *Postgres) Version() int { return p.install.major }

// Start starts a stopped server, on the same port and data.
func (p *Postgres) Start() error {
	return p.launch(p.command("postgres", "-D", p.Dir, "-p", strconv.Itoa(p.Port)), syscall.SIGQUIT, p.ready)
}

// Stop shuts the server down in pg_ctl's mode "fast" or "immediate", and waits for that.
func (p *Postgres) Stop(mode string) error {
	switch mode {
	case "fast":
		return p.process.Stop(syscall.SIGINT)
	case "immediate":
		return p.process.Stop(syscall.SIGQUIT)
	}
	return fmt.Errorf("shutdown mode %q is neither fast nor immediate", mode)
}

// Close stops the server and removes its files.
func (p *Postgres) Close() { p.discard(syscall.SIGQUIT) }

// StartStandby starts a streaming hot standby. The server must trust postgres for replication.
func (p *Postgres) StartStandby() (*Postgres, error) {
	return startCluster(p.programs, func(standby *Postgres) error {
		err := standby.run("pg_basebackup", "--dbname", p.DSN("postgres"), "--pgdata", standby.Dir,
			"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-password")
		if err != nil {
			return err
		}
		return standby.configure(map[string]string{"hot_standby_feedback": "on", "wal_receiver_create_temp_slot": "on"})
	})
}

// Copy starts a copy of a stopped server, which is much quicker than a new cluster. It has the same system identifier.
func (p *Postgres) Copy() (*Postgres, error) {
	return startCluster(p.programs, func(twin *Postgres) error {
		_, err := output(exec.Command("cp", "-a", p.Dir, twin.Dir))
		return err
	})
}

func (p *Postgres) programs() (string, error) { return p.install.binDir, nil }

// Upgrade stops the server, and starts a new cluster that pg_upgrade has made from it,
// with the programs in $WALPIPE_TEST_PGBIN_NEXT if that is set.
func (p *Postgres) Upgrade() (*Postgres, error) {
	if err := p.Stop("fast"); err != nil {
		return nil, err
	}
	return startCluster(NextBinDir, func(next *Postgres) error {
		var options PostgresOptions
		if next.Version() >= 18 && p.Version() < 18 {
			options.InitdbArgs = []string{"--no-data-checksums"} // its default has changed, and both must agree
		}
		if err := next.initdb(options); err != nil {
			return err
		}
		args := []string{"--old-bindir", p.install.binDir, "--new-bindir", next.install.binDir, "--old-datadir", p.Dir, "--new-datadir", next.Dir, "--username=postgres"}
		if next.Version() >= 15 {
			args = append(args, "--no-sync")
		}
		return next.run("pg_upgrade", args...)
	})
}

// Promote makes a standby a primary, and returns once it takes writes.
func (p *Postgres) Promote() error { return p.run("pg_ctl", "promote", "--wait", "-D", p.Dir) }

// ready asks the lock file, as pg_ctl does: a login would depend on pg_hba.conf.
func (p *Postgres) ready() bool {
	const pidLine, statusLine = 0, 7
	text, _ := os.ReadFile(filepath.Join(p.Dir, "postmaster.pid")) // absent at first
	lines := strings.Split(string(text), "\n")
	return len(lines) > statusLine && lines[pidLine] == strconv.Itoa(p.PID()) && strings.HasPrefix(lines[statusLine], "ready")
}

func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(p.Bin(name), args...)
	cmd.Dir = p.root
	cmd.Env = append(os.Environ(), "HOME="+p.root)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.install.owner}
	return cmd
}

func (p *Postgres) run(name string, args ...string) error {
	_, err := output(p.command(name, args...))
	return err
}
