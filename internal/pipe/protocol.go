// Package pipe joins a source to a sink: lines go down standard output, and
// acknowledgements come back over a Unix socket that the opening line names.
package pipe

import (
	"bufio"
	"crypto/rand"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/walpipe/walpipe/format"
)

// Report is what a sink tells its source. Origins that it does not name are unchanged.
type Report struct {
	// Held is where the source may resume.
	Held []format.Stamp `json:"held,omitempty"`
	// Safe is what the source may forget.
	Safe []format.Stamp `json:"safe,omitempty"`
	// Forgetful means that the sink may once have held what it does not name: its messages expire.
	Forgetful bool `json:"forgetful,omitzero"`
	// Ordered means that the sink makes lanes wait for one another, so a source should hold back what must wait.
	Ordered bool `json:"ordered,omitzero"`
	// Database is equal for sinks that share their positions.
	Database string `json:"database,omitzero"`
	// Answers is set on the answer to a question, which says nothing else.
	Answers question `json:"answers,omitzero"`
	// Done ends the conversation: the sink took all of its input.
	Done bool `json:"done,omitzero"`
	// Failed ends it too: the sink needs a person, so restarting the source would not help.
	Failed bool `json:"failed,omitzero"`
}

// greeting opens the conversation. The source echoes it if it accepts the sink, and sends it again when it ends in good order.
type greeting struct {
	Token string `json:"token"`
	// Ask, in between, is a question for the sink.
	Ask question `json:"ask,omitzero"`
}

type question string

const (
	// askHeld is for the positions as they are now, which other sinks on the same database may have moved.
	askHeld question = "held"
	// askWorking gets no answer from a sink that is frozen, or cannot reach its server.
	askWorking question = "working"
)

// maxReport leaves room for the positions of 100,000 origins.
const maxReport = 64 << 20

// link is one end of the socket, carrying a JSON object on each line.
type link struct {
	net.Conn
	lines *bufio.Scanner
}

func newLink(conn net.Conn) *link {
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, maxReport)
	return &link{conn, lines}
}

func send[Message greeting | Report](l *link, message Message) error {
	line, err := json.Marshal(message)
	if err == nil {
		_, err = l.Write(append(line, '\n'))
	}
	return err
}

func receive[Message greeting | Report](l *link) (message Message, ok bool) {
	ok = l.lines.Scan() && json.Unmarshal(l.lines.Bytes(), &message) == nil
	return message, ok
}

// socketName keeps input from steering a sink to some other program's socket.
var socketName = regexp.MustCompile(`^(@|/.*/)walpipe-[A-Z2-7]{26}$`)

func newSocketName() string {
	name := "walpipe-" + rand.Text()
	if runtime.GOOS == "linux" {
		return "@" + name // abstract: nothing is left behind, and the stages may be different users
	}
	return filepath.Join(os.TempDir(), name)
}

// Stamps lists a ledger for a Report.
func Stamps(ledger format.Ledger) []format.Stamp { return slices.Collect(maps.Values(ledger)) }
