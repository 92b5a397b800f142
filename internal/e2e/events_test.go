package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// events reads a stream as any NATS client would, and returns each event's subject after the stream's name, and its id.
func (s *shell) events() (subjects, ids []string) {
	s.t.Helper()
	js := sharedJetStream(s.t)
	consumer, err := js.CreateConsumer(context.Background(), s.stream, jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy})
	must(s.t, err)
	messages, err := consumer.Messages()
	must(s.t, err)
	defer messages.Stop()
	for range consumer.CachedInfo().NumPending {
		message, err := messages.Next()
		must(s.t, err)
		var line struct{ Action string }
		if !strings.HasSuffix(message.Subject(), ".part") {
			must(s.t, json.Unmarshal(message.Data(), &line))
		}
		if line.Action != "B" {
			subjects, ids = append(subjects, strings.TrimPrefix(message.Subject(), "walpipe."+s.stream+".")), append(ids, message.Headers().Get(nats.MsgIdHdr))
		}
	}
	return subjects, ids
}

func TestStockClientReadsPlainEvents(t *testing.T) {
	t.Parallel()
	const odd = `"a.b"."* >é"`
	s := newShell(t, sales, `CREATE SCHEMA "a.b"; CREATE TABLE `+odd+` (id int PRIMARY KEY)`)
	s.run(createSlot)
	s.source.exec("INSERT INTO sale VALUES (1, 0); UPDATE sale SET amount = 1; DELETE FROM sale", "TRUNCATE sale", "INSERT INTO "+odd+" VALUES (1)",
		"SELECT pg_logical_emit_message(false, 'order paid', 'x')")
	s.run("pgcapture --until now > lines; natspub --events lines; natspub --events lines", "skipped=")
	subjects, ids := s.events()
	const want = "public.sale.insert public.sale.update public.sale.delete public.sale.truncate a%2Eb.%2A%20%3E%C3%A9.insert pg_message.order%20paid.message"
	if got := strings.Join(subjects, " "); got != want {
		t.Fatalf("subjects\n got: %s\nwant: %s", got, want)
	}
	first := s.run(`jq -r 'select(.action == "B") | .source + ":" + .position' lines | sed -n 1p`)
	if got, want := strings.Join(ids[:3], " "), fmt.Sprintf("%s:1 %[1]s:2 %[1]s:3", first); got != want {
		t.Fatalf("ids\n got: %s\nwant: %s", got, want)
	}
	s.run(`rows() { jq -c 'select(.walpipe | not) | del(.nextlsn)'; }; cmp <(rows < lines) <(natssub --until now | rows)`)
	s.fail("natspub lines", 1, "do not mix")
	s.write("other", stamped("b@1", 1, ""))
	s.fail("natspub --events other", 1, "give each origin a stream of its own")
}

func TestTransactionThatWasPublishedInPartGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	s := newShell(t, "CREATE TABLE sale (id int, amount text)")
	const rows = 2000 // of 4 kB, so that a cut leaves more than a burst
	var inserts strings.Builder
	for id := range rows {
		inserts.WriteString(insertLine(fmt.Sprint(id), `"`+strings.Repeat("x", 4000)+`"`))
	}
	large := strings.Replace(stamped("a@1", 3, inserts.String()), `"prev":"0/2"`, `"prev":"0/1"`, 1)
	s.write("cut", stamped("a@1", 1, "")+large[:len(large)*3/4])
	s.write("again", stamped("a@1", 2, "")+stamped("a@1", 3, inserts.String()))
	s.fail("natspub --events cut", 1)
	if partly, _ := s.events(); len(partly) == 0 || len(partly) >= rows {
		t.Fatalf("%d of %d events were published", len(partly), rows)
	}
	s.run("natssub --until now | pgapply")
	s.target.expect("SELECT count(*) FROM sale", "0")
	s.fail("sed 4d again | natspub --events", 1, "has other rows for it now")
	s.run("natspub --events again; natssub --until now | pgapply")
	s.target.expect("SELECT count(*) || ' ' || count(DISTINCT id) FROM sale", fmt.Sprint(rows, rows))
	if _, ids := s.events(); len(ids) != rows || ids[rows-1] != fmt.Sprint("a@1:0/3:", rows) {
		t.Fatalf("%d events, the last with the id %s", len(ids), ids[len(ids)-1])
	}
}

// The source was heard late, so it starts before a heartbeat that the stream has, and that may have released its WAL.
func TestEventsNeverTakeTheStreamsPositionBack(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	again := strings.Replace(stamped("a@1", 3, strings.Repeat(insertLine("1", "0"), 2)), `"prev":"0/2"`, `"prev":"0/1"`, 1)
	s.write("lines", stamped("a@1", 1, "")+stamped("a@1", 2, "")+again)
	s.run("natspub --events lines")
	s.expect(`natssub --until now | jq -r 'select(.action == "B") | .prev // empty' | xargs`, "0/1 0/2") // which is where a cut would leave it
}

func TestRowTooLargeForAnEventIsAnnouncedAndComesInPieces(t *testing.T) {
	t.Parallel()
	s := newShell(t, bulkySales)
	s.run(createSlot)
	s.source.exec("INSERT INTO sale VALUES (1, 0), (2, 0), (3, 0); UPDATE sale SET note = repeat('é', 1100000) WHERE id = 2; DELETE FROM sale WHERE id = 3",
		"SELECT pg_logical_emit_message(false, 'large', repeat('x', 1100000))")
	s.run("pgcapture --until now | natspub --events; natssub --until now | pgapply")
	s.target.expectSameAs(s.source)
	s.expect(`natssub --until now | jq 'select(.prefix == "large") | .content | length'`, "1100000")
	subjects, _ := s.events()
	if got, want := strings.Join(subjects[3:8], " "), "public.sale.update "+strings.Repeat("pg_walpipe.large.part ", 3)+"public.sale.delete"; got != want {
		t.Fatalf("subjects\n got: %s\nwant: %s", got, want)
	}
}

func TestTwoWritersLeaveNoHoleInTheEvents(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	var lines, want strings.Builder
	for position := 1; position <= 3000; position++ {
		lines.WriteString(stamped("a@1", position, strings.Repeat(insertLine("1", "0"), 7)))
		for n := 1; n <= 7; n++ {
			fmt.Fprintf(&want, "a@1:0/%X:%d ", position, n)
		}
	}
	s.write("lines", lines.String())
	s.run("publish() { until natspub --events lines; do [ $? = 75 ]; done; }; publish & first=$!; publish; wait $first")
	if _, ids := s.events(); strings.Join(ids, " ")+" " != want.String() {
		t.Fatalf("the stream has %d events, or has them out of order", len(ids))
	}
}
