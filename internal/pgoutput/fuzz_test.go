package pgoutput

import (
	"testing"

	"github.com/jackc/pglogrepl"
)

func FuzzDecode(f *testing.F) {
	const oid, lsn, clock = "\x00\x00\x40\x01", "\x00\x00\x00\x01\x01\x6b\x37\x48", "\x00\x03\x06\xd0\x00\x00\x00\x01"
	const tuple = "\x00\x03t\x00\x00\x00\x02abnu"
	for _, seed := range []string{
		"B" + lsn + clock + oid, "C\x00" + lsn + lsn + clock, "O" + lsn + "node\x00", "Y" + oid + "public\x00mood\x00",
		"I" + oid + "N" + tuple, "U" + oid + "N" + tuple, "U" + oid + "K" + tuple + "N" + tuple, "D" + oid + "O" + tuple,
		"T\x00\x00\x00\x02\x00" + oid + oid, "M\x01" + lsn + "p\x00\x00\x00\x00\x02hi",
		"R" + oid + "public\x00t\x00d\x00\x01\x01id\x00" + oid + "\xff\xff\xff\xff",
	} {
		if err := new(Message).Decode([]byte(seed)); err != nil {
			f.Fatal(err)
		}
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var m Message
		if err := m.Decode([]byte("U" + oid + "K" + tuple + "N" + tuple)); err != nil { // of which nothing may be left over
			t.Fatal(err)
		}
		if m.Decode(data) != nil {
			return // pglogrepl trusts lengths, so it sees only what is whole
		}
		if new(Message).Decode(data[:len(data)-1]) == nil || new(Message).Decode(append(data[:len(data):len(data)], 0)) == nil {
			t.Fatalf("%q passes with a byte less or more", data)
		}
		parsed, err := pglogrepl.Parse(data)
		// No server sends other flags or a time centuries away, and pglogrepl reads both in another way.
		if err != nil || m.Kind == Logical && data[1] > 1 || m.Kind == Begin && (m.Time.Year() < 1750 || m.Time.Year() > 2250) {
			return
		}
		if got, want := describeBoth(&m, parsed); got != want {
			t.Fatalf("%q: %s, want %s", data, got, want)
		}
	})
}
