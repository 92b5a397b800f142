package e2e

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
)

// capped gives the programs after it 256 MiB. Threads' stacks count, so their number is held down.
const capped = "ulimit -d 262144; export GOMAXPROCS=2; "

// failCapped expects a refusal that comes soon.
func (s *shell) failCapped(line string, phrases ...string) {
	s.t.Helper()
	started := time.Now()
	if s.fail(capped+line, 1, phrases...); time.Since(started) > 20*time.Second {
		s.t.Errorf("%s took %s", line, time.Since(started))
	}
}

func TestHostileLinesAreRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	const size, row = 16 << 20, `{"action":"I","schema":"public","table":"sale",`
	s.write("deep", row+`"columns":[{"name":"id","value":`+strings.Repeat("[", size))
	s.write("wide", row+`"columns":[`+strings.Repeat("{},", size/3)+"{}]}")
	s.write("timeline", `{"action":"B","timeline":"`+strings.Repeat(" ", size)+`"}`)
	for _, sink := range []string{"pgapply", "natspub"} {
		s.failCapped(sink+" --max-line 16777216 /dev/zero", "line 1: the line is longer than 16777216 bytes")
		s.failCapped(sink+" deep", "deep, line 1", "depth")
		s.failCapped(sink+" wide", "wide, line 1", "more than 1664 columns")
		s.failCapped(sink+" timeline", "timeline, line 1", "not a timeline")
	}
	s.fail(capped+"natspub /dev/zero", 2, "goroutine") // the cap bites, and the runtime dies: a line may be 1 GiB by default
}

func TestMessageThatDecompressesHugelyIsRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.write("lines", stamped("a@1", 1, insertLine("1", "0")))
	s.run("natspub lines")

	// Each holds 512 MiB: a frame that does not state its size, and many frames that are each within the limit.
	var unstated bytes.Buffer
	compressor, err := zstd.NewWriter(&unstated, zstd.WithWindowSize(broker.MaxText), zstd.WithEncoderLevel(zstd.SpeedFastest))
	must(t, err)
	zeros := make([]byte, broker.MaxText)
	for range 512 {
		_, err = compressor.Write(zeros)
		must(t, err)
	}
	must(t, compressor.Close())
	message, err := broker.Pack(s.stream, broker.Envelope{Held: format.Stamp{Origin: "b@1", Position: 1}}, zeros, nil)
	must(t, err)

	conn, err := nats.Connect(sharedBroker.URL)
	must(t, err)
	defer conn.Close()
	for _, message.Data = range [][]byte{unstated.Bytes(), bytes.Repeat(message.Data, 512)} {
		_, err = conn.RequestMsgWithContext(context.Background(), message)
		must(t, err)
	}
	s.failCapped("natssub --until now > out", "holds more than 1048576 bytes", "2 messages")
	s.expect("cat out"+insertedIDs, "1")
}

func TestOverlongLineThatSpansMessagesIsRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.write("long", stamped("a@1", 1, insertLine("1", `"`+strings.Repeat("0", 3<<20)+`"`)))
	s.run("natspub long")
	s.failCapped("natssub --until now --max-line 2097152", "the line is longer than 2097152 bytes")
}
