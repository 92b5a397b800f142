package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/testserver"
	"github.com/walpipe/walpipe/scripts/internal/pipeline"
)

// node is a database with its two pipelines.
type node struct {
	name                   string
	server                 *testserver.Postgres
	serverLink, brokerLink *testserver.Proxy
	down, up               *supervised
	writers                []*writer
	// application is locked to keep the writers and the auditor out.
	application sync.RWMutex
}

// dsn leads straight to the database, as the application's does.
func (n *node) dsn() string { return n.server.DSN(n.name) }

func (n *node) hosts(writer string) bool { return strings.HasPrefix(writer, n.name+"/") }

func (f *fleet) addNode(name string) (err error) {
	n := &node{name: name}
	// fsync matters only when the machine itself crashes.
	if n.server, err = testserver.StartPostgres(testserver.PostgresOptions{Settings: map[string]string{"fsync": "off", "jit": "off"}}); err != nil {
		return err
	}
	f.nodes, f.cleanups = append(f.nodes, n), append(f.cleanups, n.server.Close)
	if n.serverLink, err = f.addLink(name+" to its database", n.server.Port); err != nil {
		return err
	}
	if n.brokerLink, err = f.addLink(name+" to the broker", f.broker.Port); err != nil {
		return err
	}
	n.writers = []*writer{{name: name + "/a", home: n}, {name: name + "/b", home: n}} // two, so that commits interleave
	f.writers = append(f.writers, n.writers...)
	f.addPipelines(n)
	return nil
}

func (f *fleet) addPipelines(n *node) {
	dsn, nats := n.serverLink.Route(n.dsn()), n.brokerLink.Route(f.broker.URL)
	natspub := func(stream string) *exec.Cmd {
		return f.command("natspub", "--nats", nats, "--stream", stream, "--hold", f.hold().String())
	}
	natssub := func(stream string) *exec.Cmd { return f.command("natssub", "--nats", nats, "--stream", stream) }
	pgapply := func() *exec.Cmd { return f.command("pgapply", "--target", dsn, "--batch-bytes", "1000000") }
	var down, up func() []*exec.Cmd
	if n == f.main() {
		down = func() []*exec.Cmd {
			return []*exec.Cmd{f.command("pgcapture", "--source", dsn, "--slot", "walpipe"), natspub(f.downStream())}
		}
		up = func() []*exec.Cmd { return []*exec.Cmd{natssub("UP"), pgapply()} }
	} else {
		down = func() []*exec.Cmd {
			return append(append([]*exec.Cmd{natssub(f.downStream())}, f.tamperer(n)...), pgapply())
		}
		up = func() []*exec.Cmd {
			return []*exec.Cmd{f.command("outboxrelay", "--source", dsn, "--resend", "2s"), natspub("UP")}
		}
	}
	n.down, n.up = f.supervise(n.name+" down", down), f.supervise(n.name+" up", up)
	f.pipelines = append(f.pipelines, n.down, n.up)
}

func (f *fleet) downStream() string { return fmt.Sprint("DOWN", f.streams.Load()) }

func (f *fleet) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(f.ctx, filepath.Join(f.binDir, program), args...)
	cmd.Dir, cmd.Env = f.dir, append(os.Environ(), "PATH="+f.main().server.Bin("")+":"+os.Getenv("PATH"))
	return cmd
}

// once runs a pipeline to its end, as an operator would.
func (f *fleet) once(commands ...*exec.Cmd) error {
	p := pipeline.New(commands...)
	f.log.say("operator", p.String())
	return p.Run()
}

func (f *fleet) schemactl(n *node, args ...string) error {
	return f.once(f.command("schemactl", append([]string{"--db", n.dsn()}, args...)...))
}

func (f *fleet) query(n *node, work func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(f.ctx, n.dsn())
	if err == nil {
		defer postgres.Close(conn.PgConn())
		err = work(conn)
	}
	if err != nil {
		return fmt.Errorf("on %s: %w", n.name, err)
	}
	return nil
}

func (f *fleet) exec(n *node, statements ...string) error {
	return f.query(n, func(conn *pgx.Conn) error {
		for _, sql := range statements {
			if _, err := conn.Exec(f.ctx, sql); err != nil {
				return err
			}
		}
		return nil
	})
}

// createDatabase gives the node an empty database, in place of any that it has.
func (f *fleet) createDatabase(n *node) error {
	name := postgres.Ident(n.name)
	return f.exec(&node{name: "postgres", server: n.server}, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)", "CREATE DATABASE "+name)
}
