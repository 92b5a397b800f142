package e2e

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const behindItsBack = "SET session_replication_role = replica"

func (f *fleet) awaitWorkers(count int) {
	f.t.Helper()
	f.main.await("SELECT count(report) FROM walpipe.worker", strconv.Itoa(count))
}

// WALPIPE_TEST_VERIFY_ROWS runs it at another size.
func TestVerifyFindsAndRepairsJustWhatDiffers(t *testing.T) {
	rows, _ := strconv.Atoi(cmp.Or(os.Getenv("WALPIPE_TEST_VERIFY_ROWS"), "300000"))
	f := newWritableFleet(t, sales, fmt.Sprintf("INSERT INTO sale SELECT 2 * g, g FROM generate_series(1, %d) g", rows),
		"CREATE TABLE tag (name text PRIMARY KEY)", `INSERT INTO tag SELECT 'a "' || g || '\' FROM generate_series(1, 12000) g`)
	good, bad := f.addWorker("good"), f.addWorker("bad")
	pairs := f.connect(good, bad)
	f.awaitWorkers(2)
	f.expect("schemactl verify", "bad: matches main\ngood: matches main")

	damaged := []int{1000, rows, 2*rows - 1001}
	bad.db.exec(behindItsBack, fmt.Sprint("UPDATE sale SET amount = 0 WHERE id = ", damaged[0]), fmt.Sprint("DELETE FROM sale WHERE id = ", damaged[1]),
		fmt.Sprintf("INSERT INTO sale VALUES (%d, 0)", damaged[2]))
	found := strings.Split(f.fail("schemactl verify", 1, "1 of 2 workers differ", "--repair").stdout.String(), "\n")
	for i, id := range damaged {
		condition, ok := strings.CutPrefix(found[i], "bad: public.sale differs where ")
		f.main.expect(fmt.Sprintf("SELECT %t AND %s FROM (SELECT %d) t (id)", ok, strings.Replace(condition, "<= id <", "<= id AND id <", 1), id), "t")
	}
	if len(found) != 5 || found[3] != "good: matches main" {
		t.Fatal(found)
	}
	bad.fail("schemactl verify", 1, "differ")
	f.fail("schemactl status", 1)

	// A write that main has not taken yet lies in a damaged range, and another in a sound one.
	pairs[1].jobs[1].signal(syscall.SIGSTOP)
	bad.db.exec("INSERT INTO sale VALUES (1001, 7)", `INSERT INTO tag VALUES ('a "55\ more')`)
	bad.db.await("SELECT count(position) FROM walpipe.outbox_transaction", "2")
	repair := f.start("schemactl verify --repair")
	bad.db.await("SELECT count(*) FROM walpipe.receipt WHERE integrity -> 'findings' @> '[{\"unsettled\": true, \"table\": \"tag\"}]'", "1")
	pairs[1].jobs[1].signal(syscall.SIGCONT)
	sent := regexp.MustCompile(`sent (\d+) rows`).FindStringSubmatch(repair.expect(0).stdout.String())
	if n, _ := strconv.Atoi(sent[1]); n == 0 || n > 100_000 {
		t.Fatalf("%d rows were sent", n)
	}
	bad.db.awaitSameAs(f.main)
	f.main.expect("SELECT amount FROM sale WHERE id = 1001", "7")
	bad.expect("schemactl verify", "bad: matches main")

	pairs[2].jobs[0].signal(syscall.SIGKILL)
	if out := f.fail("schemactl verify --table price --timeout 1s", 1, "1 of 2 known").stdout.String(); !strings.Contains(out, "good: no answer") {
		t.Fatal(out)
	}
	f.run("schemactl retire good; schemactl verify --table price")
}

func TestVerifyGivesNoFalseAlarmUnderWrites(t *testing.T) {
	f := newWritableFleet(t, comments)
	f.run(`pgbench -qi "$WALPIPE_SOURCE"`)
	f.reconcile("tables: [{match: comment, writers: workers}, {match: '*', keyless: full}]")
	f.run("pgcapture --until now --ack write > /dev/null")
	w := f.addWorker("w")
	f.connect(w)
	f.awaitWorkers(1)
	f.write("comment.sql", "INSERT INTO comment (body) VALUES ('x')")
	loads := []*job{f.start(`pgbench -n -c 2 -R 200 -T 600 "$WALPIPE_SOURCE"`), w.start(`pgbench -n -R 50 -T 600 -f comment.sql "$WALPIPE_SOURCE"`)}
	for range 20 {
		f.run("schemactl verify")
	}
	for _, load := range loads {
		if !load.running() {
			t.Fatalf("the application failed:\n%s", load.stderr.String())
		}
	}
	f.main.expect("SELECT (SELECT count(*) > 100 FROM pgbench_history) AND (SELECT count(*) > 20 FROM comment)", "t")
}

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
	f.main.exec("CREATE TABLE forgotten (id int PRIMARY KEY)")
	awaitStatus(f.shell, "", "public.forgotten")
	down := startBroker(t, "")
	down.Stop()
	awaitStatus(w.shell, "--nats "+down.URL, "unreachable")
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
}
