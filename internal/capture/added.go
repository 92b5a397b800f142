package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/publication"
)

// errRowsAdded ends a connection whose stream was stopped for the added tables' rows.
var errRowsAdded = errors.New("the added tables' rows are written")

// addRows writes the rows of tables that joined the publication late, as one transaction at the position of a
// snapshot. Their changes before that are left out, since the rows include them. It ends only with an error.
func (s *session) addRows(ctx context.Context) (err error) {
	reader := &session{capture: s.capture}
	defer reader.close()
	position, err := s.openAddedRows(ctx, reader)
	if err != nil {
		return explainAdded(err)
	}
	if err := s.followWithout(ctx, position); err != nil {
		return err
	}
	switch err := s.writeAddedRows(ctx, reader, position); postgres.Code(err) {
	case postgres.UndefinedTable, postgres.UndefinedColumn:
		return fmt.Errorf("an added table has been altered meanwhile (%v): %w", err, errStartOver) //nolint:errorlint // its code would make this final
	default:
		return cmp.Or(explainAdded(err), errRowsAdded)
	}
}

// openAddedRows gives reader a connection with a snapshot, and notes its position.
func (s *session) openAddedRows(ctx context.Context, reader *session) (position format.LSN, err error) {
	if reader.conn, err = dialReplication(ctx, s.catalog.source); err != nil {
		return 0, err
	}
	if position, err = reader.createSlot(ctx, publication.TemporaryName(reader.conn.PID()), true, true); err != nil {
		return 0, err
	}
	// A database's word is final, where a stream may have lost what its readers have.
	if s.out.SinkDatabase() != "" && s.lines.stamp.Position < s.notes.SentAt {
		s.notes.SentAt = 0
	}
	return position, s.amend(ctx, func(n *publication.Notes) { n.AddedAt, n.SentAt = position, s.notes.SentAt })
}

// followWithout writes the changes to all other tables up to position. It returns errReached if --until comes first.
func (s *session) followWithout(ctx context.Context, position format.LSN) error {
	lines := s.lines
	if s.config.Until.Now {
		lines.until = max(lines.until, position)
	}
	until := lines.until
	defer func() { lines.until, lines.withheld = until, nil }()
	if lines.withheld = s.notes.Added; until != 0 && until < position {
		return s.follow(ctx)
	}
	lines.until = position
	if err := s.follow(ctx); !errors.Is(err, errReached) {
		return err
	}
	return nil
}

// writeAddedRows empties a table first only if the sink may have rows of it from here: it may have other origins' too.
func (s *session) writeAddedRows(ctx context.Context, reader *session, position format.LSN) error {
	tables, err := reader.lockTables(ctx, func(t snapshotTable) bool { return slices.Contains(s.notes.Added, t.OID) })
	if err != nil {
		return err
	}
	for i := range tables {
		tables[i].emptyFirst = s.notes.SentAt != 0 || slices.Contains(s.notes.Had, tables[i].OID)
	}
	stamp := s.lines.next(position)
	if err := reader.writeTables(ctx, tables, stamp); err != nil {
		return err
	}
	if err := s.out.Flush(); err != nil {
		return err
	}
	if s.out.Acknowledged() {
		if err := s.amend(ctx, func(n *publication.Notes) { n.SentAt = cmp.Or(n.SentAt, position) }); err != nil {
			return err
		}
	}
	return s.commitTables(stamp)
}

func explainAdded(err error) error {
	const leaveOut = "; or --exclude the tables that were added last, so that the others go on (docs/capture.md, Changing the filter)"
	switch postgres.Code(err) {
	case postgres.InsufficientPrivilege:
		return fault.Fix(fmt.Errorf("write the rows of added tables: %w", err), "run once as a role that owns the publications and may read those tables"+leaveOut)
	case postgres.LimitExceeded:
		return fault.Fix(fmt.Errorf("write the rows of added tables: %w", err), "that takes one more slot: raise max_replication_slots, or drop an unused one"+leaveOut)
	}
	return err
}
