package pgoutput

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/testserver"
)

// realMessages returns what a server sends for one of each kind of change.
func realMessages(t *testing.T) [][]byte {
	check := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	server, err := testserver.StartPostgres(testserver.PostgresOptions{Settings: map[string]string{"fsync": "off"}})
	check(err)
	defer server.Close()
	conn, err := pgx.Connect(context.Background(), server.DSN("postgres"))
	check(err)
	for _, sql := range []string{
		`CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, m mood, big varchar(9999)); CREATE TABLE f (v text);
		 ALTER TABLE t ALTER big SET STORAGE EXTERNAL; ALTER TABLE f REPLICA IDENTITY FULL; CREATE PUBLICATION p FOR ALL TABLES`,
		"SELECT pg_create_logical_replication_slot('s', 'pgoutput')",
		`INSERT INTO t VALUES (1, NULL, repeat('x', 3000)); UPDATE t SET m = 'ok'; UPDATE t SET id = 2; DELETE FROM t;
		 INSERT INTO f VALUES (''); UPDATE f SET v = NULL; DELETE FROM f; TRUNCATE t, f; SELECT pg_logical_emit_message(true, 'p', 'content')`,
	} {
		_, err = conn.Exec(context.Background(), sql)
		check(err)
	}
	rows, _ := conn.Query(context.Background(), `SELECT data FROM pg_logical_slot_peek_binary_changes('s', NULL, NULL,
		'proto_version', '1', 'publication_names', 'p', 'messages', 'true')`)
	messages, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
	check(err)
	return messages
}

func ourRow(row []format.Datum) (text string) {
	for _, d := range row {
		text += fmt.Sprintf("%t %t %q;", d.Present, d.Null, d.Text)
	}
	return text
}

func theirRow(tuple *pglogrepl.TupleData) (text string) {
	if tuple != nil {
		for _, c := range tuple.Columns {
			text += fmt.Sprintf("%t %t %q;", c.DataType != 'u', c.DataType == 'n', c.Data)
		}
	}
	return text
}

// describeBoth spells what the two decoders made of one message.
func describeBoth(m *Message, parsed pglogrepl.Message) (got, want string) {
	got, want = fmt.Sprint(m.OID, " ", ourRow(m.Old), "|", ourRow(m.New)), ""
	switch o := parsed.(type) {
	case *pglogrepl.BeginMessage:
		got, want = fmt.Sprint(m.LSN, m.XID, m.Time.UTC()), fmt.Sprint(o.FinalLSN, o.Xid, o.CommitTime.UTC())
	case *pglogrepl.CommitMessage:
		got, want = fmt.Sprint(m.LSN, m.EndLSN), fmt.Sprint(o.CommitLSN, o.TransactionEndLSN)
	case *pglogrepl.InsertMessage:
		want = fmt.Sprint(o.RelationID, " |", theirRow(o.Tuple))
	case *pglogrepl.UpdateMessage:
		want = fmt.Sprint(o.RelationID, " ", theirRow(o.OldTuple), "|", theirRow(o.NewTuple))
	case *pglogrepl.DeleteMessage:
		want = fmt.Sprint(o.RelationID, " ", theirRow(o.OldTuple), "|")
	case *pglogrepl.TruncateMessage:
		got, want = fmt.Sprint(m.Truncated), fmt.Sprint(o.RelationIDs)
	case *pglogrepl.LogicalDecodingMessage:
		got, want = fmt.Sprint(m.LSN, m.Transactional, string(m.Prefix), string(m.Content)), fmt.Sprint(o.LSN, o.Transactional, o.Prefix, string(o.Content))
	case *pglogrepl.OriginMessage:
		want = got // nothing of it is kept
	case *pglogrepl.TypeMessage:
		got, want = fmt.Sprint(m.OID, m.TypeName), fmt.Sprint(o.DataType, o.Name)
	case *pglogrepl.RelationMessage:
		relation := Relation{OID: o.RelationID, Schema: o.Namespace, Table: o.RelationName}
		for _, c := range o.Columns {
			relation.Columns = append(relation.Columns, Column{c.Name, c.Flags&1 == 1, c.DataType, c.TypeModifier})
		}
		got, want = fmt.Sprint(*m.Relation), fmt.Sprint(relation)
	}
	return got, want
}

func TestDecodeAgreesWithPglogrepl(t *testing.T) {
	var m Message
	seen := map[Kind]bool{}
	for _, data := range realMessages(t) {
		parsed, err := pglogrepl.Parse(data)
		if err != nil || m.Decode(data) != nil {
			t.Fatalf("%q: %v, %v", data, err, m.Decode(data))
		}
		got, want := describeBoth(&m, parsed)
		if seen[m.Kind] = true; got != want {
			t.Errorf("%c: %s, want %s", m.Kind, got, want)
		}
		if m.Kind == Update && testing.AllocsPerRun(10, func() { _ = m.Decode(data) }) != 0 {
			t.Error("decoding a row allocates")
		}
		for length := range len(data) {
			if m.Decode(data[:length]) == nil {
				t.Fatalf("%d bytes of %q pass for a message", length, data)
			}
		}
	}
	if len(seen) != 9 {
		t.Fatalf("only these kinds were sent: %v", seen)
	}
}
