package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// inScripts returns a shell that finds the checkout's scripts directory as $SCRIPTS.
func (s *shell) inScripts() *shell {
	dir, err := filepath.Abs("../../scripts")
	must(s.t, err)
	return s.with("SCRIPTS=" + dir)
}

// setting returns a service's value for a key, or nothing.
func setting(t *testing.T, unit, key string) string {
	text, err := os.ReadFile("../../scripts/systemd/" + unit + ".service")
	must(t, err)
	return strings.TrimPrefix(string(regexp.MustCompile(`(?m)^`+key+`=.*$`).Find(text)), key+"=")
}

// socketPair is two units' commands, joined as systemd joins them.
type socketPair struct {
	*shell
	name, sourceLine string
	source           *job
}

func startSocketPair(s *shell, source, sink string) *socketPair {
	p := &socketPair{shell: s, name: filepath.Join(s.dir, source[len(source)-6:]), sourceLine: setting(s.t, source, "ExecStart")}
	s.write(filepath.Base(p.name)+".sh", "echo $$ > "+p.name+".pid; exec "+setting(s.t, sink, "ExecStart"))
	s.start("systemd-socket-activate --accept --inetd -l " + p.name + " -E WALPIPE_NATS -E WALPIPE_TARGET bash " + p.name + ".sh").awaitLog("Listening")
	p.startSource()
	return p
}

func (p *socketPair) startSource() {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: p.name})
	must(p.t, err)
	defer conn.Close()
	file, err := conn.File()
	must(p.t, err)
	defer file.Close()
	p.source = p.spawn("exec "+p.sourceLine, nil, file)
	p.source.awaitLog("following")
}

func (p *socketPair) sinkPID() int {
	pid, err := strconv.Atoi(p.run("cat " + p.name + ".pid"))
	must(p.t, err)
	return pid
}

func TestUnitsSocketWiringLosesNothing(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales)
	f.shell = f.with("WALPIPE_NATS=" + startBroker(t, "").URL)
	w := f.addWorker("shop")
	pairs := []*socketPair{
		startSocketPair(f.shell, "walpipe-main-pgcapture", "walpipe-main-natspub@"),
		startSocketPair(w.shell, "walpipe-worker-natssub", "walpipe-worker-pgapply@"),
	}
	f.write("sell.sql", "INSERT INTO sale SELECT coalesce(max(id), 0) + 1, 0 FROM sale")
	load := f.start(`pgbench -n -R 200 -T 600 -f sell.sql "$WALPIPE_SOURCE"`)
	for i := range 4 {
		w.db.await(fmt.Sprint("SELECT count(*) > 20 + ", w.db.value("SELECT count(*) FROM sale"), " FROM sale"), "t")
		if p := pairs[i/2]; i%2 == 0 {
			must(t, syscall.Kill(p.sinkPID(), syscall.SIGKILL))
			p.source.expect(75)
		} else {
			p.source.signal(syscall.SIGKILL)
			p.source.status()
			// A sink's unit starts it only when the last has ended.
			p.run(fmt.Sprintf("while grep -qs '^State:.[^Z]' /proc/%d/status; do sleep 0.05; done", p.sinkPID()))
		}
		pairs[i/2].startSource()
	}
	load.signal(syscall.SIGKILL)
	w.db.awaitSameAs(f.main)
}

func TestSinkUnitsAreReplacedAndNeverRestarted(t *testing.T) {
	t.Parallel()
	s := newShell(t, "")
	s.write("bin/systemctl", `#!/bin/sh
if [ "$1" = show ]; then printf '%s\n\n' $LOADED; else echo "$@"; fi`)
	s.run("chmod +x bin/systemctl")
	for _, sink := range []string{"walpipe-main-natspub", "walpipe-main-pgapply", "walpipe-worker-natspub", "walpipe-worker-pgapply"} {
		if unit := sink + "@"; setting(t, unit, "(PartOf|BindsTo|Requires|Restart)") != "" || setting(t, unit, "RefuseManualStart") != "yes" {
			t.Errorf("systemd could restart %s on a connection that is half read", unit)
		}
		last, next := sink+"@1-7-0.service", sink+"@2-9-0.service"
		line := strings.NewReplacer("%p", sink, "%n", next).Replace(strings.TrimLeft(setting(t, sink+"@", "ExecStartPre"), "-+"))
		s.with("LOADED="+next).expect("PATH=$PWD/bin:$PATH; "+line, "")
		s.with("LOADED="+last+" "+next).expect("PATH=$PWD/bin:$PATH; "+line, "stop "+last)
	}
}

// countWatchdogAnswers listens as systemd does, and returns the variable that says where.
func countWatchdogAnswers(s *shell) (string, *atomic.Int32) {
	path, answers := filepath.Join(s.dir, "n"), new(atomic.Int32)
	socket, err := net.ListenPacket("unixgram", path)
	must(s.t, err)
	s.t.Cleanup(func() { _ = socket.Close() })
	go func() {
		message := make([]byte, 999)
		for n, _, err := socket.ReadFrom(message); err == nil; n, _, err = socket.ReadFrom(message) {
			if string(message[:n]) == "WATCHDOG=1" {
				answers.Add(1)
			}
		}
	}()
	return "NOTIFY_SOCKET=" + path, answers
}

func TestTopologyScriptsRunAFleetAndItsArchive(t *testing.T) {
	t.Parallel()
	f := newWritableFleet(t, sales)
	f.shell = f.inScripts().with("WALPIPE_NATS=" + startBroker(t, "").URL)
	w, replayed := f.addWorker("shop"), f.addWorker("replayed")
	f.write("node.env", "# as Windows saves it\r\n\r\nARCHIVE_DIR=archive\r\nARCHIVE_BYTES=1\r\n")
	run := func(s *shell, name string) *job { return s.start("$SCRIPTS/topologies/walpipe-" + name + " node.env") }
	// No natssub lives long enough to answer this watchdog.
	watchdog, answers := countWatchdogAnswers(f.shell)
	jobs := []*job{run(f.shell, "main"), run(w.shell, "worker"), run(f.with(watchdog, "WATCHDOG_USEC=3600000000"), "archive")}
	for id := range 3 {
		files := f.run("ls archive 2>/dev/null | wc -l || true")
		w.db.exec(fmt.Sprintf("INSERT INTO sale VALUES (%d, 0)", id))
		eventually(t, "the archive has the sale, and a new file", func() bool {
			return f.run(`cat archive/* 2>/dev/null | grep -c '"table":"sale"' || true`) == strconv.Itoa(id+1) && f.run("ls archive | wc -l") != files
		})
	}
	eventually(t, "the archive answers its watchdog for each file", func() bool { return answers.Load() > 3 })
	f.main.exec("INSERT INTO price VALUES (1)")
	w.db.awaitSameAs(f.main)
	for _, job := range jobs {
		job.signal(syscall.SIGTERM)
		if log := job.expect(0).stderr.String(); strings.Contains(log, "hint:") {
			t.Fatalf("a stage failed on a clean stop:\n%s", log)
		}
	}
	replayed.run(`pgapply archive/*.jsonl --until "$(jq -rs '.[(map(.table) | index("sale")):] | map(select(.action == "C"))[0].position' archive/*)"`)
	replayed.db.expect(saleIDs, "0")
	replayed.run("pgapply archive/*.jsonl")
	replayed.db.expect(saleIDs, "0 1 2")

	// The stream does not hold what follows this file's position, however often the archive is started.
	f.run("rm archive/*; touch archive/00000000-00000001-2020-01-01.jsonl")
	for range 2 {
		run(f.shell, "archive").expect(1, "gap in")
	}

	// A stage that needs a person stays stopped, and one that does not is restarted.
	w.db.exec("DROP TABLE price")
	f.main.exec("INSERT INTO price VALUES (2)")
	main, worker := run(f.shell, "main"), run(w.shell, "worker")
	worker.awaitLog("a person must act")
	f.write("kill.env", "PGCAPTURE_FLAGS=--until now\n")
	main.signal(syscall.SIGTERM)
	main.expect(0)
	f.start("$SCRIPTS/topologies/walpipe-main kill.env").awaitLog("DOWN ended; restarting")
	f.write("bad.env", "A=1\nexport PGPASSWORD=secret\n")
	if log := f.fail("$SCRIPTS/topologies/walpipe-main bad.env", 64, "bad.env, line 2").stderr.String(); strings.Contains(log, "secret") {
		t.Fatal(log)
	}
}

func TestArchiveStartsANewFileFromTheLaneFurthestBehind(t *testing.T) {
	t.Parallel()
	s := newShell(t).inScripts().with("WALPIPE_NATS=" + startBroker(t, "").URL)
	lines := strings.Replace(stamped("a@1", 16, ""), `"position"`, `"layout":"0 sale:2 OTHER/audit:1","position"`, 1) + stamped("a@1/sale-0", 15, "")
	s.write("lines", lines+stamped("a@1/sale-1", 17, ""))
	s.write("node.env", "ARCHIVE_DIR=archive\nARCHIVE_BYTES=1\n")
	s.run("natspub --stream DOWN lines")
	s.start("$SCRIPTS/topologies/walpipe-archive node.env")
	eventually(t, "there is a second file", func() bool { return s.run("ls archive/* 2>/dev/null | wc -l || true") == "2" })
	s.expect("ls archive | tail -n 1 | cut -c 1-17", "00000000-0000000F")
}

func TestPackageHasSoundUnitsAndReplicates(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales).inScripts()
	// A first build can outlast the usual patience.
	build := s.start("$SCRIPTS/package dist " + runtime.GOARCH)
	<-build.ended
	build.expect(0)
	s.sell(1, 2)
	s.run(`dpkg-deb -x dist/*.deb root; mkdir tar; tar -xf dist/*.tar.gz -C tar --strip-components 1
		root/usr/bin/pgcapture --snapshot --until now | tar/bin/pgapply`)
	s.target.expect(saleIDs, "1 2")
	s.run(`zgrep -q 'snapshot' root/usr/share/man/man1/pgcapture.1.gz; root/usr/bin/walpipe-main --help`)
	s.expect(`source root/usr/share/bash-completion/completions/schemactl; COMP_WORDS=(schemactl veri) COMP_CWORD=1
		set +e; $(complete -p schemactl | grep -oP -- '-F \K\S+') schemactl veri schemactl; echo "${COMPREPLY[@]}"`, "verify")
	s.expect(`bin=$PWD/root/usr/bin; cd root/usr/lib/systemd/system; sed -i "s,^ExecStart=,&$bin/," ./*.service
		systemd-analyze verify ./*.service ./*.socket ./*.target 2>&1`, "")
}
