// Package e2e tests the built programs as users run them, on real servers.
package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/testserver"
)

// The programs, and the servers that tests share unless they need to stop or configure one.
var (
	binDir                     string
	sharedSource, sharedTarget *testserver.Postgres
	sharedBroker               *testserver.NATS
	// wal2jsonSource is sharedSource, unless that version has no wal2json here.
	wal2jsonSource *testserver.Postgres
	// pristine is stopped, for copies to be made of it.
	pristine *testserver.Postgres
)

func TestMain(m *testing.M) {
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	if binDir, err = os.MkdirTemp("", "walpipe-bin"); err != nil {
		return err
	}
	defer os.RemoveAll(binDir)
	if err := testserver.BuildPrograms(binDir); err != nil {
		return err
	}
	start := func(server **testserver.Postgres, programs func() (string, error)) {
		if options := quick(nil); err == nil {
			options.Programs = programs
			*server, err = testserver.StartPostgres(options)
		}
	}
	defer func() {
		for _, server := range slices.Compact([]*testserver.Postgres{pristine, sharedTarget, sharedSource, wal2jsonSource}) {
			if server != nil {
				server.Close()
			}
		}
	}()
	if start(&pristine, testserver.PostgresBinDir); err == nil {
		err = pristine.Stop("fast")
	}
	start(&sharedSource, testserver.PostgresBinDir)
	start(&sharedTarget, testserver.NextBinDir)
	if wal2jsonSource = sharedSource; err == nil && !sharedSource.HasWal2json() {
		start(&wal2jsonSource, testserver.SystemBinDir)
	}
	if err != nil {
		return err
	}
	if sharedBroker, err = testserver.StartNATS(testserver.NATSOptions{}); err != nil {
		return err
	}
	defer sharedBroker.Close()
	if status := m.Run(); status != 0 {
		return fmt.Errorf("tests ended with status %d", status)
	}
	return nil
}

// quick leaves out fsync, which matters only when the machine itself crashes.
func quick(settings map[string]string) testserver.PostgresOptions {
	all := map[string]string{"fsync": "off", "wal_writer_delay": "10ms", "jit": "off"}
	for name, value := range settings {
		all[name] = value
	}
	return testserver.PostgresOptions{Settings: all}
}

func startPostgres(t *testing.T, options testserver.PostgresOptions) *testserver.Postgres {
	t.Helper()
	server, err := testserver.StartPostgres(options)
	must(t, err)
	t.Cleanup(server.Close)
	return server
}

// ownPostgres is a server that the test may stop, or give a main's slot.
func ownPostgres(t *testing.T) *testserver.Postgres {
	t.Helper()
	server, err := pristine.Copy()
	must(t, err)
	t.Cleanup(server.Close)
	return server
}

func startBroker(t *testing.T, config string) *testserver.NATS {
	t.Helper()
	return startBrokerWith(t, testserver.NATSOptions{Config: config})
}

func startBrokerWith(t *testing.T, options testserver.NATSOptions) *testserver.NATS {
	t.Helper()
	server, err := testserver.StartNATS(options)
	must(t, err)
	t.Cleanup(server.Close)
	return server
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var lastName atomic.Int64

func uniqueName(prefix string) string { return fmt.Sprint(prefix, lastName.Add(1)) }

// database is a fresh database that is dropped, with its slots, when the test ends.
type database struct {
	t      *testing.T
	server *testserver.Postgres
	name   string
	dsn    string
}

func newDatabase(t *testing.T, server *testserver.Postgres) *database {
	t.Helper()
	name := uniqueName("db")
	admin := &database{t, server, "postgres", server.DSN("postgres")}
	admin.exec("CREATE DATABASE " + name)
	if server == sharedSource || server == sharedTarget || server == wal2jsonSource {
		t.Cleanup(func() {
			eventually(t, "the database is dropped", func() bool { return admin.try("DROP DATABASE "+name+" WITH (FORCE)") == nil })
		})
	}
	return &database{t, server, name, server.DSN(name)}
}

func (d *database) connect() *pgx.Conn {
	d.t.Helper()
	conn, err := pgx.Connect(context.Background(), d.dsn)
	must(d.t, err)
	d.t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

// try runs each of the statements by itself.
func (d *database) try(statements ...string) error {
	conn, err := pgx.Connect(context.Background(), d.dsn)
	if err != nil {
		return err
	}
	defer conn.Close(context.Background())
	for _, sql := range statements {
		if _, err := conn.Exec(context.Background(), sql); err != nil {
			return fmt.Errorf("%.200s: %w", sql, err)
		}
	}
	return nil
}

func (d *database) exec(statements ...string) {
	d.t.Helper()
	must(d.t, d.try(statements...))
}

// value returns the first column of a query's rows, joined by spaces.
func (d *database) value(query string) string {
	d.t.Helper()
	conn, err := pgx.Connect(context.Background(), d.dsn)
	must(d.t, err)
	defer conn.Close(context.Background())
	return d.valueOn(conn, query)
}

func (d *database) valueOn(conn *pgx.Conn, query string) string {
	d.t.Helper()
	result := conn.PgConn().ExecParams(context.Background(), query, nil, nil, nil, nil).Read()
	must(d.t, result.Err)
	var values []string
	for _, row := range result.Rows {
		values = append(values, string(row[0]))
	}
	return strings.Join(values, " ")
}

func (d *database) expect(query, want string) {
	d.t.Helper()
	if got := d.value(query); got != want {
		d.t.Fatalf("%s\n got: %s\nwant: %s", query, got, want)
	}
}

func (d *database) await(query, want string) {
	d.t.Helper()
	conn := d.connect()
	defer conn.Close(context.Background())
	eventually(d.t, query+" gives "+want, func() bool { return d.valueOn(conn, query) == want })
}

func (d *database) digest() string {
	d.t.Helper()
	digest, err := testserver.Digest(context.Background(), d.dsn)
	must(d.t, err)
	return digest
}

func (d *database) expectSameAs(other *database) {
	d.t.Helper()
	d.expectDigest(other.digest())
}

func (d *database) expectDigest(want string) {
	d.t.Helper()
	if got := d.digest(); got != want || want == "" {
		d.t.Fatalf("the databases differ\n got:\n%s\nwant:\n%s", got, want)
	}
}

func (d *database) awaitSameAs(other *database) {
	d.t.Helper()
	if !comesTrue(func() bool { want := other.digest(); return want != "" && d.digest() == want }) {
		d.expectSameAs(other)
	}
}

const patience = 2 * time.Minute

// comesTrue asks less and less often: most conditions start a server process, which would slow what they wait for.
func comesTrue(condition func() bool) bool {
	for started := time.Now(); !condition(); time.Sleep(min(20*time.Millisecond+time.Since(started)/4, 500*time.Millisecond)) {
		if time.Since(started) > patience {
			return false
		}
	}
	return true
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	if !comesTrue(condition) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func testdata(t *testing.T, path ...string) string {
	t.Helper()
	absolute, err := filepath.Abs(filepath.Join(append([]string{"testdata"}, path...)...))
	must(t, err)
	return absolute
}
