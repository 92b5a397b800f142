package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/fleet"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/store"
)

// repair is main's side of the repair of one table.
type repair struct {
	Clear
	conn, scanner *pgx.Conn
	listed        []string
	listedFile    uint32
}

// Repair sends the ranges that the results name, and returns how many rows that was.
func (r *Run) Repair(ctx context.Context, conn *pgx.Conn, results []Result) (rows int64, err error) {
	if err := store.Lock(ctx, conn, true); err != nil {
		return 0, err
	}
	defer func() { _ = store.Unlock(ctx, conn) }() // or the connection's end does it
	scanner, err := postgres.Connect(ctx, conn.Config())
	if err != nil {
		return 0, err
	}
	defer postgres.Close(scanner.PgConn())
	// It also reads while we hold a lock, where a waiting ALTER TABLE would block it for ever.
	if _, err := scanner.Exec(ctx, "SET lock_timeout = '100ms'; SET enable_seqscan = off"); err != nil {
		return 0, err
	}
	for name, c := range r.clears(results) {
		sent, err := r.repairTable(ctx, &repair{Clear: *c, conn: conn, scanner: scanner})
		if errors.Is(err, errLocked) {
			slog.Warn("could not repair a table", "table", name.String(), "cause", err)
			continue
		} else if err != nil {
			return rows, fmt.Errorf("repair %s: %w", name, err)
		}
		rows += sent
	}
	return rows, nil
}

func (r *Run) clears(results []Result) map[pattern.Name]*Clear {
	clears := map[pattern.Name]*Clear{}
	for _, result := range results {
		for _, f := range result.Findings {
			taken, known := r.taken[f.name()]
			if f.Error != "" || !known || f.Number < 0 || f.Number > len(taken.Ranges.Bounds) {
				continue
			}
			c := cmp.Or(clears[f.name()], &Clear{Ranges: taken.Ranges})
			clears[f.name()], c.Numbers, c.Origins = c, append(c.Numbers, f.Number), append(c.Origins, result.Origin)
		}
	}
	for _, c := range clears {
		slices.Sort(c.Numbers)
		c.Numbers, c.Origins = slices.Compact(c.Numbers), slices.Compact(c.Origins)
	}
	return clears
}

func (r *Run) repairTable(ctx context.Context, p *repair) (sent int64, err error) {
	expected := 0
	for _, n := range p.Numbers {
		expected += r.taken[p.Name].Sums.rows(n)
	}
	if p.scattered() && expected <= mostListed {
		p.List = r.Name
		order := p.Clear
		order.Make = true
		if err := r.openSnapshot(ctx, p.conn, p.scanner, p.Name, func() error { return p.sendIfUnaltered(ctx, order) }); err != nil {
			return 0, err
		}
		err := p.scanner.QueryRow(ctx, "SELECT array("+p.versions()+"), "+p.file()).Scan(&p.listed, &p.listedFile)
		if err := cmp.Or(err, p.scanner.PgConn().Exec(ctx, "COMMIT").Close()); err != nil {
			return 0, err
		}
	}
	err = r.inAGap(ctx, p.conn, func() (err error) {
		sent, err = p.send(ctx)
		return err
	})
	return sent, err
}

// sendIfUnaltered keeps from the workers a command that names columns which are gone. The table must be locked.
func (p *repair) sendIfUnaltered(ctx context.Context, c Clear) error {
	now, err := readLayout(ctx, p.conn, p.Name)
	if err != nil {
		return err
	}
	if !slices.Equal(now.Columns, p.Columns) || !slices.Equal(now.Types, p.Types) {
		return fault.Fixf("run it again", "the table has been altered since it was compared")
	}
	return store.Send(ctx, p.conn, c)
}

func (p *repair) send(ctx context.Context) (int64, error) {
	if len(p.Columns) == 0 { // no Values could say how many rows it has
		return fleet.Resend(ctx, p.conn, p.Name)
	}
	relation, err := fleet.LockAgainstWrites(ctx, p.conn, p.Name)
	if err != nil {
		return 0, err
	}
	var file uint32
	if err := p.conn.QueryRow(ctx, "SELECT "+p.file()+", set_config('enable_seqscan', $1, true)", fmt.Sprint(p.List == "")).Scan(&file, nil); err != nil {
		return 0, err
	}
	condition := among("unnest($1::text[])")
	if file != p.listedFile {
		p.List, p.listed, condition = "", nil, p.within(p.Numbers)
	}
	if err := p.sendIfUnaltered(ctx, p.Clear); err != nil {
		return 0, err
	}
	from := "ONLY " + postgres.Table(p.Name) + " t WHERE " + condition
	if p.Keyless {
		return p.sendValues(ctx, from)
	}
	return fleet.SendRecords(ctx, p.conn, format.Insert, relation, from, p.listed)
}

// sendValues sends the rows t of a FROM clause to the workers that differ, and to no others.
func (p *repair) sendValues(ctx context.Context, from string) (sent int64, err error) {
	const commandBytes = 250_000
	columns, arguments := make([]string, len(p.Columns)), []any{pgx.QueryResultFormats{pgx.TextFormatCode}}
	for i, name := range p.Columns {
		columns[i] = "t." + postgres.Ident(name)
	}
	if p.List != "" {
		arguments = append(arguments, p.listed)
	}
	rows, _ := p.scanner.Query(ctx, "SELECT "+strings.Join(columns, ", ")+" FROM "+from, arguments...)
	defer rows.Close()
	for more := rows.Next(); more; {
		c := Clear{Ranges: Ranges{Name: p.Name, Layout: p.Layout}, Origins: p.Origins, List: p.List, Values: make([][]*string, len(columns))}
		for size := 0; more && size < commandBytes; more, sent = rows.Next(), sent+1 {
			for i, text := range rows.RawValues() {
				var value *string
				if size += len(text) + 3; text != nil {
					value = new(string(text))
				}
				c.Values[i] = append(c.Values[i], value)
			}
		}
		if err := store.Send(ctx, p.conn, c); err != nil {
			return 0, err
		}
	}
	return sent, rows.Err()
}
