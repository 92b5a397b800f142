package capture

import (
	"context"
	"errors"
	"slices"

	"github.com/walpipe/walpipe/internal/publication"
)

// errRowsAdded ends a connection whose stream was stopped for the added tables' rows.
var errRowsAdded = errors.New("the added tables' rows are written")

// addRows writes the rows of tables that joined the publication late, as one transaction at the position of a
// snapshot. Their changes before that are left out, since the rows include them. It ends only with an error.
func (s *session) addRows(ctx context.Context) (err error) {
	reader := &session{capture: s.capture}
	if reader.conn, err = dialReplication(ctx, s.catalog.source); err != nil {
		return err
	}
	defer reader.close()
	position, err := reader.createSlot(ctx, publication.TemporaryName(reader.conn.PID()), true, true)
	if err != nil {
		return err
	}
	tables, err := reader.lockTables(ctx, func(t snapshotTable) bool { return slices.Contains(s.notes.Added, t.OID) })
	if err != nil {
		return publication.Explain(err)
	}
	if err := s.amend(ctx, func(n *publication.Notes) { n.AddedAt = position }); err != nil {
		return err
	}

	lines := s.lines
	if s.config.Until.Now {
		lines.until = max(lines.until, position)
	}
	until := lines.until
	lines.withheld = s.notes.Added
	if until == 0 || until > position {
		lines.until = position
	}
	err = s.follow(ctx)
	lines.until, lines.withheld = until, nil
	if !errors.Is(err, errReached) || until != 0 && until < position {
		return err
	}

	emptyFirst := !s.notebook.AddedAreNew
	s.notebook.AddedAreNew = false
	if err := reader.writeTables(ctx, tables, lines.next(position), emptyFirst); err != nil {
		return publication.Explain(err)
	}
	return errRowsAdded
}
