package capture

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pglogrepl"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pgoutput"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/progress"
	"github.com/walpipe/walpipe/internal/publication"
)

//go:embed sql/snapshot_tables.sql
var snapshotTablesQuery string

type snapshotTable struct {
	pgoutput.Relation
	Partitioned bool
	Rows        int64
	Filter      string

	emptyFirst bool
}

func (t *snapshotTable) name() pattern.Name { return pattern.Name{Schema: t.Schema, Table: t.Table} }

func (t *snapshotTable) from() string {
	if t.Partitioned {
		return postgres.Table(t.name())
	}
	return "ONLY " + postgres.Table(t.name())
}

// snapshot writes the existing rows as one transaction. Only a new slot comes with
// a snapshot, so an old one borrows that of a temporary slot, and skips ahead to it.
func (s *session) snapshot(ctx context.Context, slotIsNew bool) error {
	position, borrowed := s.confirmed, publication.TemporaryName(s.conn.PID())
	if !slotIsNew {
		var err error
		if position, err = s.createSlot(ctx, borrowed, true, true); err != nil {
			return err
		}
	}
	tables, err := s.lockTables(ctx, func(snapshotTable) bool { return true })
	if err == nil && len(s.notes.Added) > 0 {
		err = s.amend(ctx, func(n *publication.Notes) { n.AddedAt, n.SentAt = position, cmp.Or(n.SentAt, position) })
	}
	if err != nil {
		return err
	}
	stamp := s.lines.next(position)
	stamp.Prev, stamp.Snapshot = position, true // it follows nothing that a sink may hold
	if err := s.writeTables(ctx, tables, stamp); err != nil {
		return err
	}
	if err := s.commitTables(stamp); err != nil {
		return err
	}
	s.needSnapshot = false
	s.snapshotAt.Store(uint64(position))
	if err := s.conn.exec(ctx, "COMMIT"); err != nil || slotIsNew {
		return err
	}
	return pglogrepl.DropReplicationSlot(ctx, s.conn.PgConn, borrowed, pglogrepl.DropReplicationSlotOptions{})
}

// lockTables keeps out TRUNCATE and table rewrites, which would empty a table even for an older snapshot.
func (s *session) lockTables(ctx context.Context, wanted func(snapshotTable) bool) (tables []snapshotTable, err error) {
	names := make([]string, len(s.publications))
	for i, name := range s.publications {
		names[i] = postgres.Literal(name)
	}
	listing, err := s.conn.value(ctx, strings.Replace(snapshotTablesQuery, ":publications", strings.Join(names, ", "), 1))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(listing, &tables); err != nil {
		return nil, err
	}
	if tables = slices.DeleteFunc(tables, func(t snapshotTable) bool { return !wanted(t) }); len(tables) == 0 {
		return nil, nil
	}
	var locks, oids []string
	for _, t := range tables {
		locks, oids = append(locks, t.from()), append(oids, fmt.Sprint(t.OID))
	}
	rewritten, err := s.conn.value(ctx, "LOCK "+strings.Join(locks, ", ")+` IN ACCESS SHARE MODE;
		SELECT min(relname::text) FROM pg_class WHERE relkind = 'r' AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid)
		AND array(SELECT pg_partition_ancestors(oid)::oid) || oid && '{`+strings.Join(oids, ",")+"}'")
	if err == nil && rewritten != nil {
		err = fmt.Errorf("table %s was rewritten as the snapshot began: %w", rewritten, errStartOver)
	}
	return tables, err
}

// writeTables writes their rows as a transaction, all but its C line.
func (s *session) writeTables(ctx context.Context, tables []snapshotTable, stamp format.Stamp) error {
	var estimate, written int64
	for _, t := range tables {
		estimate += t.Rows
	}
	meter := progress.Start("snapshot", "rows", estimate)
	defer meter.Stop()

	lines, position := s.lines, stamp.Position
	lines.setHeader(0, time.Now(), position)
	s.out.Buffer = format.AppendBegin(s.out.Buffer, &lines.header, &stamp)
	s.out.Began()
	for i := range tables {
		meter.Label(tables[i].name().String())
		if err := s.copyTable(ctx, &tables[i], lines.begin(position), func() { written++; meter.Add(1) }); err != nil {
			return fmt.Errorf("snapshot of %s: %w", tables[i].name(), err)
		}
	}
	slog.Info("snapshot written", "tables", len(tables), "rows", written, "position", position.String())
	return nil
}

func (s *session) commitTables(stamp format.Stamp) error {
	s.out.Buffer = format.AppendCommit(s.out.Buffer, &s.lines.header, stamp.Position)
	s.lines.ended(stamp)
	return s.out.Flush()
}

func (s *session) copyTable(ctx context.Context, t *snapshotTable, header *format.Header, count func()) error {
	table, err := s.catalog.compile(ctx, &t.Relation, &s.config)
	if err != nil || table.local {
		return err
	}
	if t.emptyFirst {
		s.out.Buffer = table.encoder.Append(s.out.Buffer, format.Truncate, header, nil, nil)
	}
	columns := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		columns[i] = postgres.Ident(column.Name)
	}
	row := make([]format.Datum, len(columns))
	query := fmt.Sprintf("COPY (SELECT %s FROM %s WHERE %s) TO STDOUT", strings.Join(columns, ", "), t.from(), t.Filter)
	return s.conn.copyOut(ctx, query, func(text []byte) error {
		rest, more := bytes.TrimSuffix(text, []byte{'\n'}), true
		for i := range row {
			if !more {
				return unexpected("COPY row", len(text))
			}
			var field []byte
			field, rest, more = bytes.Cut(rest, []byte{'\t'})
			if row[i] = (format.Datum{Present: true, Null: string(field) == postgres.CopyNull}); !row[i].Null {
				row[i].Text = postgres.UnescapeCopyText(field)
			}
		}
		count()
		s.out.CountRow()
		s.out.Buffer = table.encoder.Append(s.out.Buffer, format.Insert, header, row, nil)
		return s.out.Spill()
	})
}
