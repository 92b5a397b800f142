package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/walpipe/walpipe/internal/testserver"
)

// shell runs command lines in a directory of its own. Source, target, slot, broker
// and stream are set as WALPIPE_ variables, so the lines need only what is special.
type shell struct {
	t              *testing.T
	dir            string
	env            []string
	source, target *database
	slot, stream   string
}

func newShell(t *testing.T, schema ...string) *shell {
	t.Helper()
	return newShellOn(t, sharedSource, sharedTarget, schema...)
}

func newShellOn(t *testing.T, source, target *testserver.Postgres, schema ...string) *shell {
	t.Helper()
	s := &shell{t: t, dir: t.TempDir(), source: newDatabase(t, source), target: newDatabase(t, target), slot: uniqueName("slot"), stream: uniqueName("S")}
	s.source.exec(schema...)
	s.target.exec(schema...)
	path := binDir + ":" + filepath.Dir(source.Bin("psql")) + ":" + os.Getenv("PATH")
	return s.with("PATH="+path, "WALPIPE_SOURCE="+s.source.dsn, "WALPIPE_DB="+s.source.dsn, "WALPIPE_TARGET="+s.target.dsn,
		"WALPIPE_SLOT="+s.slot, "WALPIPE_NATS="+sharedBroker.URL, "WALPIPE_STREAM="+s.stream)
}

// with returns a shell in the same directory that has more variables.
func (s *shell) with(variables ...string) *shell {
	other := *s
	other.env = append(append([]string{}, s.env...), variables...)
	return &other
}

func (s *shell) write(name, content string) {
	s.t.Helper()
	must(s.t, os.MkdirAll(filepath.Dir(filepath.Join(s.dir, name)), 0o755))
	must(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o644))
}

// output is what a process has written so far.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// job is a running command line.
type job struct {
	t *testing.T
	*testserver.Process
	line           string
	stdout, stderr output
	ended          chan struct{}
}

func (s *shell) spawn(line string, stdin, stdout *os.File) *job {
	s.t.Helper()
	j := &job{t: s.t, line: line, ended: make(chan struct{})}
	cmd := exec.Command("bash", "-e", "-o", "pipefail", "-c", line)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = s.dir, append(os.Environ(), s.env...), &j.stdout, &j.stderr, 5*time.Second
	if stdin != nil {
		cmd.Stdin = stdin
	}
	if stdout != nil {
		cmd.Stdout = stdout
	}
	var err error
	j.Process, err = testserver.Spawn(cmd, syscall.SIGKILL)
	must(s.t, err)
	go func() { _ = j.Wait(); close(j.ended) }()
	s.t.Cleanup(func() {
		if j.running() {
			j.signal(syscall.SIGKILL)
			if <-j.ended; s.t.Failed() {
				s.t.Logf("%s:\n%s", line, tail(j.stderr.String()))
			}
		}
	})
	return j
}

func tail(text string) string { return text[max(len(text)-3000, 0):] }

// start runs one program in the background, or with "exec" left out, any command line.
func (s *shell) start(line string) *job { s.t.Helper(); return s.spawn("exec "+line, nil, nil) }

// pipeline starts two programs joined by a pipe, so that each can be signalled and waited for.
func (s *shell) pipeline(source, sink string) (*job, *job) {
	s.t.Helper()
	reader, writer, err := os.Pipe()
	must(s.t, err)
	defer reader.Close()
	defer writer.Close()
	return s.spawn("exec "+source, nil, writer), s.spawn("exec "+sink, reader, nil)
}

func (j *job) running() bool {
	select {
	case <-j.ended:
		return false
	default:
		return true
	}
}

// signal goes to the job's own process group.
func (j *job) signal(signal syscall.Signal) { _ = syscall.Kill(-j.PID(), signal) }

func (j *job) status() int {
	j.t.Helper()
	select {
	case <-j.ended:
	case <-time.After(patience):
		before := j.stderr.String()
		j.signal(syscall.SIGQUIT) // for a Go program's stacks
		time.Sleep(time.Second)
		j.t.Fatalf("%s did not end:\n%s%s", j.line, tail(before), strings.TrimPrefix(j.stderr.String(), before))
	}
	if exit, ok := errors.AsType[*exec.ExitError](j.Wait()); ok {
		return exit.ExitCode()
	}
	must(j.t, j.Wait())
	return 0
}

// expect waits for the end, and checks the status and that standard error has each of the phrases.
func (j *job) expect(status int, phrases ...string) *job {
	j.t.Helper()
	if got := j.status(); got != status {
		j.t.Fatalf("%s: status %d, want %d\n%s", j.line, got, status, tail(j.stderr.String()))
	}
	for _, phrase := range phrases {
		if !strings.Contains(j.stderr.String(), phrase) {
			j.t.Fatalf("%s: standard error lacks %q:\n%s", j.line, phrase, tail(j.stderr.String()))
		}
	}
	return j
}

func (j *job) awaitOutput(stream *output, phrase string) {
	j.t.Helper()
	eventually(j.t, fmt.Sprintf("%s writes %q", j.line, phrase), func() bool {
		ended := !j.running()
		found := strings.Contains(stream.String(), phrase)
		if ended && !found {
			j.t.Fatalf("%s ended without writing %q:\n%s", j.line, phrase, tail(j.stderr.String()))
		}
		return found
	})
}

func (j *job) awaitLog(phrase string) { j.t.Helper(); j.awaitOutput(&j.stderr, phrase) }

// run expects success, and returns standard output without its last newline.
func (s *shell) run(line string, phrases ...string) string {
	s.t.Helper()
	return strings.TrimSuffix(s.spawn(line, nil, nil).expect(0, phrases...).stdout.String(), "\n")
}

func (s *shell) expect(line, stdout string, phrases ...string) {
	s.t.Helper()
	if got := s.run(line, phrases...); got != stdout {
		s.t.Fatalf("%s\n got: %s\nwant: %s", line, got, stdout)
	}
}

func (s *shell) fail(line string, status int, phrases ...string) *job {
	s.t.Helper()
	return s.spawn(line, nil, nil).expect(status, phrases...)
}

const (
	sales      = "CREATE TABLE sale (id int PRIMARY KEY, amount int)"
	createSlot = "pgcapture --until now > /dev/null"
	// insertedIDs prints the first column of each inserted row, on one line.
	insertedIDs = ` | jq -r 'select(.action == "I") | .columns[0].value' | xargs`
	saleIDs     = "SELECT id FROM sale ORDER BY 1"
)

// sell commits one transaction for each id.
func (s *shell) sell(ids ...int) {
	s.t.Helper()
	for _, id := range ids {
		s.source.exec(fmt.Sprintf("INSERT INTO sale VALUES (%d, 0)", id))
	}
}

func (s *shell) confirmed() string {
	return s.source.value("SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '" + s.slot + "'")
}

func (s *shell) awaitConfirmed(lsn string) {
	s.t.Helper()
	s.source.await("SELECT confirmed_flush_lsn >= '"+lsn+"' FROM pg_replication_slots WHERE slot_name = '"+s.slot+"'", "t")
}
