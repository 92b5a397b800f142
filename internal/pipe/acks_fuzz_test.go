package pipe

import (
	"encoding/json"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/walpipe/walpipe/format"
)

const hello = `{"token":"secret"}` + "\n"

// hear returns a source that has heard all that say writes.
func hear(t *testing.T, say func(sink net.Conn)) *Output {
	t.Helper()
	a, served := newAcks(), make(chan struct{})
	a.token = "secret"
	source, sink := net.Pipe()
	go func() { a.serve(newLink(source), func() {}); close(served) }()
	go func() {
		defer sink.Close()
		go func() { _, _ = io.Copy(io.Discard, sink) }()
		say(sink)
	}()
	for {
		select {
		case <-served:
			return &Output{acks: a}
		case <-a.answers:
		case <-time.After(10 * time.Second):
			t.Fatal("the source does not notice that its sink has hung up")
		}
	}
}

// The standard library's reader is the oracle, of what was said at most: it is the more lenient.
func FuzzSourceForgetsOnlyWhatItsSinkCalledSafe(f *testing.F) {
	const safe = `{"safe":[{"source":"o","position":"0/5"}]}` + "\n"
	for _, seed := range []string{
		hello + safe, safe + safe, `{"token":"secret"0`, `{"token":"secre"}` + "\n" + safe, hello + safe[:35], hello + "?\n" + safe,
		hello + `{"held":[{"source":"o","position":"0/9"}]}` + "\n" + safe + `{"done":true}`,
		hello + `{"answers":"held","safe":[{"source":"o","position":"0/9"}]}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, said string) {
		source := hear(t, func(sink net.Conn) { _, _ = io.WriteString(sink, said) })
		first, rest, _ := strings.Cut(said, "\n")
		var greeted map[string]any
		if _ = json.Unmarshal([]byte(first), &greeted); source.HasSink() && greeted["token"] != "secret" {
			t.Fatalf("%q is admitted", first)
		}
		offered := map[format.LSN]bool{0: true}
		for line := range strings.Lines(rest) {
			if !source.HasSink() || !json.Valid([]byte(line)) {
				break
			}
			var report map[string]json.RawMessage
			var stamps []map[string]any
			_, _ = json.Unmarshal([]byte(line), &report), json.Unmarshal(report["safe"], &stamps)
			for _, stamp := range stamps {
				if text, _ := stamp["position"].(string); stamp["source"] == "o" && string(report["answers"]) != `"held"` {
					position, _ := format.ParseLSN(text)
					offered[position] = true
				}
			}
		}
		if !offered[source.Safe("o")] {
			t.Fatalf("%q releases %s", said, source.Safe("o"))
		}
	})
}

func FuzzReportArrivesAsSent(f *testing.F) {
	f.Add("slot@1/A\n\"", uint64(1<<64-1), uint64(7), true)
	f.Add("é", uint64(0), uint64(0), false)
	f.Fuzz(func(t *testing.T, origin string, held, safe uint64, done bool) {
		origin = strings.ToValidUTF8(origin, "")
		stamp := format.Stamp{Origin: origin, Position: format.LSN(held), Timeline: "1 0/30 2", Batch: origin}
		source := hear(t, func(sink net.Conn) {
			_, _ = io.WriteString(sink, hello)
			_ = send(newLink(sink), Report{Held: []format.Stamp{stamp}, Safe: []format.Stamp{{Origin: origin, Position: format.LSN(safe)}}, Done: done})
		})
		if ledger, _ := source.Held(); ledger[origin] != stamp || source.Safe(origin) != format.LSN(safe) || source.acks.done != done {
			t.Fatalf("%+v and %x arrive as %+v and %s", stamp, safe, ledger, source.Safe(origin))
		}
	})
}
