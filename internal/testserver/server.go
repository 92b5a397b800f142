package testserver

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// server is what PostgreSQL and NATS share: a directory, a log and a process that can restart.
type server struct {
	root    string
	process *Process
}

// PID returns the id of the server's main process, as last started.
func (s *server) PID() int { return s.process.PID() }

// Log returns everything the server has logged, over all its restarts.
func (s *server) Log() string {
	text, err := os.ReadFile(s.logPath())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (s *server) logPath() string { return s.root + "/server.log" }

// launch starts cmd and returns once ready holds.
func (s *server) launch(cmd *exec.Cmd, orphaned syscall.Signal, ready func() bool) error {
	if s.process != nil && s.process.running() {
		return fmt.Errorf("%s is already running", cmd.Path)
	}
	log, err := os.OpenFile(s.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	process, err := Spawn(cmd, orphaned)
	if err != nil {
		return err
	}
	s.process = process
	for deadline := time.Now().Add(patience); !ready(); time.Sleep(5 * time.Millisecond) {
		if !process.running() || time.Now().After(deadline) {
			_ = process.Stop(orphaned)
			return fmt.Errorf("%s did not become ready:\n%s", cmd.Path, s.Log())
		}
	}
	return nil
}

func (s *server) discard(sig syscall.Signal) {
	if s.process != nil {
		_ = s.process.Stop(sig) // it has ended either way
	}
	if err := os.RemoveAll(s.root); err != nil {
		fmt.Fprintln(os.Stderr, "testserver:", err)
	}
}

// freePort picks below Linux's ephemeral range, where no outgoing connection
// can take the port while its server restarts.
func freePort() (int, error) {
	for range 100 {
		port := 12000 + rand.IntN(20000)
		if listener, err := net.Listen("tcp", loopback(port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, errors.New("no free port on 127.0.0.1")
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
