package e2e

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestStalledPipelineNeverLooksHealthy(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales)
	f.shell = f.with("WALPIPE_HEARTBEAT=50ms", "WALPIPE_REPORT=200ms", "WALPIPE_HOLD=0s", "WALPIPE_MAX_LAG=3s", "WALPIPE_MAX_SILENCE=4s")
	w := f.addWorker("shop")
	awaitStatus := func(s *shell, flags, want string) {
		t.Helper()
		eventually(t, "status says "+want, func() bool {
			job := s.spawn("schemactl status "+flags, nil, nil)
			return (job.status() == 0) == (want == "connected") && strings.Contains(job.stdout.String(), want)
		})
	}
	awaitStatus(f.shell, "", "nothing reads slot walpipe")
	pairs := f.connect(w)
	f.awaitWorkers(1)
	awaitStatus(f.shell, "", "connected")
	awaitStatus(w.shell, "", "connected")
	f.expect(`(schemactl status --json || true) | jq -c '[.role, .slots[0].active, .workers[0].name, .workers[0].retention_left > 13 * 86400]'`, `["main",true,"shop",true]`)
	t.Log("\n" + f.run("schemactl status || true"))

	for _, c := range []struct {
		stage *job
		where *shell
		flags string
		want  []string
	}{
		{pairs[0].jobs[1], f.shell, "--nats=", []string{"has not been acknowledged"}},
		{pairs[2].jobs[1], w.shell, "", []string{"the last transaction applied", "public.sale"}},
		{pairs[2].jobs[1], f.shell, "", []string{"worker shop"}},
		{pairs[1].jobs[1], f.shell, `--up-stream "UP$WALPIPE_STREAM"`, []string{"has waited in stream UP"}},
		{pairs[3].jobs[0], w.shell, "", []string{"in the outbox"}},
	} {
		c.stage.signal(syscall.SIGSTOP)
		f.main.exec("INSERT INTO sale SELECT coalesce(max(id), 0) + 1 FROM sale")
		w.db.exec("SELECT walpipe.enqueue('t', 'p')")
		for _, want := range c.want {
			awaitStatus(c.where, c.flags, want)
		}
		c.stage.signal(syscall.SIGCONT)
		awaitStatus(c.where, c.flags, "connected")
	}
	w.db.exec("ALTER TABLE sale DISABLE TRIGGER USER")
	awaitStatus(w.shell, "", "trigger is disabled or gone: public.sale")
	f.main.exec("CREATE TABLE forgotten (id int PRIMARY KEY)")
	awaitStatus(f.shell, "", "public.forgotten")
	down := startBroker(t, "")
	down.Stop()
	awaitStatus(w.shell, "--nats "+down.URL, "unreachable")
}

func TestSchemactlChecksItsFlagsBeforeItConnects(t *testing.T) {
	t.Parallel()
	s := &shell{t: t, dir: t.TempDir(), env: []string{"WALPIPE_DB=port=invalid"}}
	for arguments, message := range map[string]string{
		"status --stream a.b":               "stream name",
		"status --up-stream '>'":            "stream name",
		"restore dir --node n --stream a.b": "stream name",
		"restore dir --node a.b":            "node name",
		"restore dir --node n --jobs 0":     "--jobs",
		"snapshot dir --jobs 0":             "--jobs",
	} {
		s.fail(filepath.Join(binDir, "schemactl ")+arguments, 64, message)
	}
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func awaitPage(t *testing.T, url string, status int, phrase string) (page string) {
	t.Helper()
	eventually(t, url+" has "+phrase, func() bool {
		response, err := http.Get(url)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		page = string(body)
		return response.StatusCode == status && strings.Contains(page, phrase)
	})
	return page
}

func TestEveryStageServesMetricsAndHealth(t *testing.T) {
	t.Parallel()
	server := startBroker(t, "")
	s := newShell(t, sales).with("WALPIPE_NATS=" + server.URL)
	at := map[string]string{}
	stage := func(line string) string {
		name, _, _ := strings.Cut(line, " ")
		at[name] = freeAddress(t)
		return line + " --metrics " + at[name]
	}
	capture, _ := s.pipeline(stage("pgcapture"), stage("natspub"))
	s.pipeline(stage("natssub"), stage("pgapply"))
	s.start(stage("outboxrelay"))
	capture.awaitLog("following")
	s.source.await("SELECT count(*) FROM pg_proc WHERE proname = 'enqueue'", "2")
	s.source.exec("INSERT INTO sale VALUES (1), (2), (3)", "SELECT walpipe.enqueue('t', g::text) FROM generate_series(1, 3) g")
	rules, err := os.ReadFile("../../scripts/topologies/alerts.yml")
	must(t, err)
	for name, address := range at {
		page := awaitPage(t, "http://"+address+"/metrics", 200, "walpipe_rows_total 3\n")
		awaitPage(t, "http://"+address+"/healthz", 200, "ok")
		for _, metric := range regexp.MustCompile(`walpipe_\w+`).FindAllString(string(rules), -1) {
			if !strings.Contains(page, "\n"+metric+" ") {
				t.Errorf("%s lacks %s, which an alert needs", name, metric)
			}
		}
	}
	server.Kill()
	awaitPage(t, "http://"+at["natssub"]+"/healthz", 503, "trying again")
	awaitPage(t, "http://"+at["natspub"]+"/metrics", 200, "walpipe_healthy 0")
}

func TestStagesSpeakToSystemdAndToEachOther(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	path := filepath.Join(s.dir, "n")
	socket, err := net.ListenPacket("unixgram", path)
	must(t, err)
	defer socket.Close()
	alone := s.with("NOTIFY_SOCKET="+path, "WATCHDOG_USEC=300000").start("pgcapture --require-sink")
	must(t, socket.SetReadDeadline(time.Now().Add(patience)))
	for heard, message := map[string]bool{}, make([]byte, 999); !heard["READY=1"] || !heard["WATCHDOG=1"]; {
		n, _, err := socket.ReadFrom(message)
		must(t, err)
		heard[string(message[:n])] = true
	}
	go func() { _, _ = io.Copy(io.Discard, socket.(net.Conn)) }()
	alone.expect(75, "no walpipe sink has connected")

	s.target.exec("DROP TABLE sale")
	s.sell(1)
	source, sink := s.pipeline("pgcapture", "pgapply")
	sink.expect(1, "no such table")
	source.expect(1, "the sink has stopped")
}

func TestReplayUpToAPosition(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	s.run(createSlot)
	s.sell(1, 2, 3)
	second := strings.Fields(s.run(`pgcapture --until now | tee lines | jq -r 'select(.action == "C") | .nextlsn'`))[1]
	s.run("pgapply lines --until " + second)
	s.target.expect(saleIDs, "1 2")
	s.fail("pgapply lines --until FF/0", 1, "does not reach")
	s.fail("pgapply lines --until "+second, 1, "past --until")
}
