package e2e

import (
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
)

// The slot is valid when pgcapture connects, and lost by the time that it has read the backlog.
func TestSlotInvalidatedDuringCatchUpIsNamed(t *testing.T) {
	t.Parallel()
	s := newShellOn(t, ownPostgres(t), sharedTarget, sales)
	s.run(createSlot)
	s.source.exec("INSERT INTO sale SELECT g, g FROM generate_series(1, 50000) g")
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	capture := s.spawn("exec pgcapture --catch-up always", nil, writer)
	must(t, writer.Close())
	_, err = io.CopyN(io.Discard, reader, 10_000) // and then it blocks
	must(t, err)
	s.source.exec("ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()")
	eventually(t, "the slot is lost", func() bool {
		s.source.exec("INSERT INTO sale SELECT max(id) + 1 FROM sale", "SELECT pg_switch_wal()", "CHECKPOINT")
		return s.source.value("SELECT wal_status FROM pg_replication_slots WHERE NOT temporary") == "lost"
	})
	go func() { _, _ = io.Copy(io.Discard, reader) }()
	capture.expect(1, "has been invalidated", "hint:")
}

// A source that is stopped before its opening line cannot know who reads, and must not suggest --ack write.
func TestCaptureThatNeverConnectedBlamesNoSink(t *testing.T) {
	t.Parallel()
	s := newShell(t, sales)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	capture, _ := s.pipeline("pgcapture --source postgres://"+silent.Addr().String(), "pgapply")
	connecting, err := silent.Accept()
	must(t, err)
	defer connecting.Close()
	capture.signal(syscall.SIGTERM)
	if log := capture.expect(0).stderr.String(); strings.Contains(log, "no walpipe sink") {
		t.Fatal(log)
	}
}
