package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// NATSOptions changes a broker from its defaults: JetStream on files, no authentication.
type NATSOptions struct {
	Config  string // configuration file text, such as an authorization or tls block
	Version string // a release such as 2.9.25, in place of the one that go.mod pins
}

// NATS is a throwaway nats-server process.
type NATS struct {
	URL      string
	Port     int
	StoreDir string

	server
	binary string
}

// pinnedNATS builds the version that go.mod pins, or finds it in the build cache.
var pinnedNATS = sync.OnceValues(func() (string, error) { return goCommand("tool", "-n", "nats-server") })

// natsBinary builds any other release once, into the user's cache: go install needs the network each time.
func natsBinary(version string) (string, error) {
	if version == "" {
		return pinnedNATS()
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	binary := filepath.Join(cache, "walpipe", "nats-server-"+version, "nats-server")
	if _, err = os.Stat(binary); err != nil {
		const module = "github.com/nats-io/nats-server/v2"
		// Optimizing the server's one large package would be most of the build.
		install := exec.Command("go", "install", "-gcflags="+module+"/server=-N -l -dwarf=false", "-ldflags=-s", module+"@v"+version)
		install.Env = append(os.Environ(), "GOBIN="+filepath.Dir(binary))
		_, err = output(install)
	}
	return binary, err
}

// StartNATS returns once the broker accepts connections.
func StartNATS(opts NATSOptions) (*NATS, error) {
	binary, err := natsBinary(opts.Version)
	if err != nil {
		return nil, err
	}
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp("", "walpipe-nats-")
	if err != nil {
		return nil, err
	}
	n := &NATS{URL: "nats://" + loopback(port), Port: port, StoreDir: filepath.Join(root, "store"), server: server{root: root}, binary: binary}
	// nats-server refuses a file without settings.
	config := "server_name: " + n.Name() + "\n" + opts.Config + "\n"
	if err = os.WriteFile(n.configPath(), []byte(config), 0o600); err == nil {
		err = n.Start()
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// StartNATSCluster starts brokers that route to one another. They elect a leader in their own time.
func StartNATSCluster(size int) (cluster []*NATS, err error) {
	routes := make([]string, size)
	for i := range routes {
		port, err := freePort()
		if err != nil {
			return nil, err
		}
		routes[i] = "nats://" + loopback(port)
	}
	for _, route := range routes {
		n, err := StartNATS(NATSOptions{Config: fmt.Sprintf(`cluster { name: walpipe, listen: %q, routes: ["%s"] }`,
			strings.TrimPrefix(route, "nats://"), strings.Join(routes, `", "`))})
		if err != nil {
			for _, started := range cluster {
				started.Close()
			}
			return nil, err
		}
		cluster = append(cluster, n)
	}
	return cluster, nil
}

// Name is what the broker is called in its cluster.
func (n *NATS) Name() string { return "walpipe-" + strconv.Itoa(n.Port) }

// Start starts a stopped broker, on the same port and store.
func (n *NATS) Start() error {
	const readyLine = "Server is ready"
	earlierStarts := strings.Count(n.Log(), readyLine)
	cmd := exec.Command(n.binary, "--config", n.configPath(), "--addr", "127.0.0.1", "--port", strconv.Itoa(n.Port),
		"--jetstream", "--store_dir", n.StoreDir)
	return n.launch(cmd, syscall.SIGKILL, func() bool { return strings.Count(n.Log(), readyLine) > earlierStarts })
}

// Stop shuts the broker down cleanly, or kills it if it will not end, and waits for that.
func (n *NATS) Stop() { _ = n.process.Stop(syscall.SIGINT) }

// Kill is kill -9, and waits for the process to end.
func (n *NATS) Kill() { _ = n.process.Stop(syscall.SIGKILL) }

// Close stops the broker and removes its files.
func (n *NATS) Close() { n.discard(syscall.SIGKILL) }

func (n *NATS) configPath() string { return filepath.Join(n.root, "nats.conf") }
