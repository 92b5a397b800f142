package broker

import (
	"bytes"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/walpipe/walpipe/format"
)

// described is all that reading an envelope asks of a stream.
type described struct {
	jetstream.Stream
	description string
}

func (d described) CachedInfo() *jetstream.StreamInfo {
	return &jetstream.StreamInfo{Config: jetstream.StreamConfig{Description: d.description}}
}

var (
	packed = &Stream{Stream: described{}, Name: "S", written: "S"}
	events = &Stream{Stream: described{description: EventsDescription}, Name: "S", written: "S"}
)

func FuzzPackedMessageIsReadOnItsOwnSubjectAlone(f *testing.F) {
	f.Add("shop@1", "shop@2", uint64(7), []byte("line\n"))
	f.Add("a.b@1/AUDIT/t-0", "a@b.1/AUDIT/t-0", uint64(1<<64-1), []byte{})
	f.Add("é *>@", "", uint64(0), bytes.Repeat([]byte("ab"), 999))
	f.Fuzz(func(t *testing.T, origin, other string, n uint64, text []byte) {
		if !utf8.ValidString(origin) {
			return
		}
		sent := Envelope{Version: packedVersion, Writer: origin, Number: n, First: n / 2, More: n%2 == 1, Held: format.Stamp{Origin: origin, Position: format.LSN(n)}}
		message, err := Pack("S", sent, text, nil)
		if err != nil {
			t.Fatal(err)
		}
		if strings.ContainsAny(message.Subject, "*> \t\r\n") || strings.Contains(message.Subject+".", "..") || strings.ContainsAny(message.Header.Get(headerName), "\r\n") {
			t.Fatalf("NATS would misread %q, %q", message.Subject, message.Header)
		}
		got, err := packed.ReadEnvelope(message.Subject, 1, message.Header)
		if err != nil || !got.Is(sent) || got.First != sent.First || got.More != sent.More || got.Held != sent.Held {
			t.Fatalf("%+v came back as %+v, %v", sent, got, err)
		}
		if unpacked, err := Unpack(message.Data, nil); err != nil || !bytes.Equal(unpacked, text) {
			t.Fatalf("%q came back as %q, %v", text, unpacked, err)
		}
		// Publish permissions go by the token of the node's name.
		name, _, _ := strings.Cut(origin, "@")
		otherName, _, _ := strings.Cut(other, "@")
		if _, err := packed.ReadEnvelope(Subject("S", other), 1, message.Header); err == nil && name != otherName {
			t.Fatalf("%q can speak as %q", other, origin)
		}
	})
}

func FuzzReadEnvelope(f *testing.F) {
	f.Add(`{"v":1,"writer":"w","n":2,"first":1,"held":{"source":"a@1","position":"0/2"},"split":{"layout":"ab t:2"}}`, uint64(2))
	f.Add(`{"v":2,"n":3,"more":true,"begin":{"action":"B","source":"a@1","prev":"0/1","position":"0/2"}}`, uint64(9))
	f.Add(`{"v":3}`, uint64(1))
	f.Fuzz(func(t *testing.T, text string, sequence uint64) {
		header := nats.Header{headerName: {text}}
		e, packedErr := packed.ReadEnvelope("walpipe.S.a.1", sequence, header)
		if packedErr == nil && format.LaneOrigin(e.Held.Origin, format.DefaultLane) != "a@1" {
			t.Fatalf("the subject of a@1 speaks for %q", e.Held.Origin)
		}
		e, err := events.ReadEnvelope("walpipe.S.a.1", max(sequence, 1), header)
		if err == nil && (packedErr == nil || e.Held.Origin == "" || e.Number == 0 || e.Number > 1 && (e.First == 0 || e.First > max(sequence, 1))) {
			t.Fatalf("%s passes for the event %+v", text, e)
		}
	})
}

func FuzzUnpackIsBoundedAndNoticesDamage(f *testing.F) {
	full := compressor.EncodeAll(make([]byte, MaxText), nil)
	f.Add(full)
	f.Add(bytes.Repeat(full, 3)) // each frame is within the limit
	f.Add(compressor.EncodeAll(make([]byte, MaxText+1), nil))
	f.Add(compressor.EncodeAll([]byte(strings.Repeat(`{"action":"B"}`, 9)), nil))
	f.Fuzz(func(t *testing.T, body []byte) {
		text, err := Unpack(body, []byte("kept"))
		if !bytes.HasPrefix(text, []byte("kept")) || len(text) > len("kept")+MaxText || err != nil && string(text) != "kept" {
			t.Fatalf("%d bytes gave %d, %v", len(body), len(text), err)
		}
		if len(body) == 0 {
			return
		}
		damaged := compressor.EncodeAll(body, nil)
		damaged[int(body[0])%len(damaged)] ^= 1 << (len(body) % 8)
		if text, err := Unpack(damaged, nil); err == nil && !bytes.Equal(text, body) {
			t.Fatalf("a flipped bit turns %q into %q", body, text)
		}
	})
}
