package testserver_test

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/internal/testserver"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startPostgres(t *testing.T) *testserver.Postgres {
	t.Helper()
	pg, err := testserver.StartPostgres(testserver.PostgresOptions{Settings: map[string]string{"fsync": "off"}})
	check(t, err)
	t.Cleanup(pg.Close)
	return pg
}

func digestAfter(t *testing.T, dsn, sql string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), dsn)
	check(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), sql)
	check(t, err)
	digest, err := testserver.Digest(t.Context(), dsn)
	check(t, err)
	return digest
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until", what)
		}
	}
}

func TestPostgresRestartsAndFailsOver(t *testing.T) {
	primary := startPostgres(t)
	before := digestAfter(t, primary.DSN("postgres"), "CREATE TABLE t AS SELECT 1 AS n")
	for _, mode := range []string{"fast", "immediate"} {
		check(t, primary.Stop(mode))
		check(t, primary.Start())
		if after := digestAfter(t, primary.DSN("postgres"), ""); after != before {
			t.Fatalf("after a %s stop: %q, want %q", mode, after, before)
		}
	}
	standby, err := primary.StartStandby()
	check(t, err)
	defer standby.Close()
	want := digestAfter(t, primary.DSN("postgres"), "INSERT INTO t VALUES (2)")
	eventually(t, "the standby has the row", func() bool { return digestAfter(t, standby.DSN("postgres"), "") == want })
	check(t, standby.Promote())
	digestAfter(t, standby.DSN("postgres"), "INSERT INTO t VALUES (3)")

	primary.Close()
	if _, err := os.Stat(primary.Dir); err == nil {
		t.Error("Close left", primary.Dir)
	}
}

func TestDigestSeesRowsAlone(t *testing.T) {
	dsn := startPostgres(t).DSN("postgres")
	digestAfter(t, dsn, "CREATE TABLE t (n numeric, day date DEFAULT '2020-02-01')")
	holding := func(values string) string { return digestAfter(t, dsn, "TRUNCATE t; INSERT INTO t VALUES "+values) }
	want := holding("(1), (1), (2.0)")
	for values, same := range map[string]bool{
		"(2.0), (1), (1)": true, "(1), (1), (2.00)": false, "(3), (3), (2.0)": false, "(1), (2.0), (2.0)": false,
	} {
		if got := holding(values); (got == want) != same {
			t.Errorf("%s gives %q against %q", values, got, want)
		}
	}
	digestAfter(t, dsn, "CREATE SCHEMA walpipe CREATE TABLE own (); ALTER DATABASE postgres SET DateStyle = German")
	if got := holding("(1), (1), (2.0)"); got != want {
		t.Errorf("with other settings and walpipe's tables: %q, want %q", got, want)
	}
}

func TestNATSKeepsItsStoreBehindAProxy(t *testing.T) {
	broker, err := testserver.StartNATS(testserver.NATSOptions{Config: "authorization { token: secret }"})
	check(t, err)
	defer broker.Close()
	proxy, err := testserver.StartProxy(broker.Port)
	check(t, err)
	defer proxy.Close()
	dial := func() (*nats.Conn, error) {
		return nats.Connect(proxy.Route(broker.URL), nats.Token("secret"), nats.NoReconnect())
	}
	connect := func() jetstream.JetStream {
		conn, err := dial()
		check(t, err)
		t.Cleanup(conn.Close)
		js, err := jetstream.New(conn)
		check(t, err)
		return js
	}
	if _, err := nats.Connect(broker.URL); err == nil {
		t.Error("connected without the token")
	}

	const size = 100_000
	js := connect()
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "s"})
	check(t, err)
	_, err = js.Publish(t.Context(), "s", make([]byte, size))
	check(t, err)
	if up, down := proxy.BytesToServer(), proxy.BytesToClient(); up < size || down == 0 || down > size {
		t.Errorf("counted %d bytes up and %d down for a message of %d", up, down, size)
	}
	proxy.Cut()
	eventually(t, "the client sees the cut", js.Conn().IsClosed)
	if _, err := dial(); err == nil {
		t.Error("connected through a cut proxy")
	}
	proxy.Heal()
	for _, stop := range []func(){broker.Kill, broker.Stop} {
		stop()
		check(t, broker.Start())
		stream, err := connect().Stream(t.Context(), "s")
		check(t, err)
		if held := stream.CachedInfo().State.Msgs; held != 1 {
			t.Errorf("%d messages after a restart, want 1", held)
		}
	}
}

func TestServersDieWithTheirParent(t *testing.T) {
	const asParent = "WALPIPE_TEST_AS_PARENT"
	if os.Getenv(asParent) != "" {
		pg := startPostgres(t)
		broker, err := testserver.StartNATS(testserver.NATSOptions{})
		check(t, err)
		fmt.Println(pg.Port, pg.Dir, broker.Port, broker.StoreDir)
		time.Sleep(time.Minute)
		return
	}
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), asParent+"=1")
	stdout, err := parent.StdoutPipe()
	check(t, err)
	check(t, parent.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	check(t, parent.Process.Kill())
	_ = parent.Wait()

	var ports [2]int
	var dirs [2]string
	if _, err := fmt.Sscan(line, &ports[0], &dirs[0], &ports[1], &dirs[1]); err != nil {
		t.Fatalf("the parent said %q", strings.TrimSpace(line))
	}
	for i, port := range ports {
		eventually(t, "the port of "+dirs[i]+" is free", func() bool {
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
			return err == nil && listener.Close() == nil
		})
		eventually(t, dirs[i]+" can be removed", func() bool { return os.RemoveAll(filepath.Dir(dirs[i])) == nil })
	}
}
