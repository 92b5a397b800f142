package testserver

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
)

// startCluster starts a server on the data directory that fill creates.
func startCluster(findBinDir func() (string, error), fill func(*Postgres) error) (_ *Postgres, err error) {
	p := &Postgres{}
	if p.install, err = findInstallation(findBinDir); err != nil {
		return nil, err
	}
	if p.root, err = os.MkdirTemp("", "walpipe-postgres-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	p.Dir = filepath.Join(p.root, "data")
	if owner := p.install.owner; owner != nil {
		if err := os.Chown(p.root, int(owner.Uid), int(owner.Gid)); err != nil {
			return nil, err
		}
	}
	if err := fill(p); err != nil {
		return nil, err
	}
	if p.Port, err = freePort(); err != nil {
		return nil, err
	}
	if err := p.Start(); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Postgres) initdb(opts PostgresOptions) error {
	args := []string{"-D", p.Dir, "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"}
	if err := p.run("initdb", append(args, opts.InitdbArgs...)...); err != nil {
		return err
	}
	if opts.HBA != "" {
		if err := os.WriteFile(filepath.Join(p.Dir, "pg_hba.conf"), []byte(opts.HBA+"\n"), 0o600); err != nil {
			return err
		}
	}
	settings := map[string]string{
		"listen_addresses":        "127.0.0.1",
		"unix_socket_directories": "",
		"wal_level":               "logical",
		"max_replication_slots":   "100",
		"max_wal_senders":         "100",
		"max_connections":         "200",
	}
	if p.install.gatesPlugin {
		settings["output_plugin_libraries"] = "pgoutput, test_decoding, wal2json"
	}
	maps.Copy(settings, opts.Settings)
	return p.configure(settings)
}

// configure appends to postgresql.conf, so that ALTER SYSTEM can still override.
func (p *Postgres) configure(settings map[string]string) error {
	escape := strings.NewReplacer(`'`, `''`, `\`, `\\`)
	var lines strings.Builder
	for name, value := range settings {
		fmt.Fprintf(&lines, "%s = '%s'\n", name, escape.Replace(value))
	}
	conf, err := os.OpenFile(filepath.Join(p.Dir, "postgresql.conf"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = conf.WriteString(lines.String())
	return errors.Join(err, conf.Close())
}
