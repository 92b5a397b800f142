package status

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/walpipe/walpipe/internal/store"
)

// Print writes the report for people.
func (r Report) Print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "database\t%s\nbroker\t%s\n", r.Database, r.Broker)
	if r.Role != "" {
		fmt.Fprintf(table, "role\t%s %s\nschema version\t%d\n", r.Role, r.Name, r.SchemaVersion)
	}
	if r.Role == store.Worker || r.Outbox > 0 {
		fmt.Fprintf(table, "outbox\t%d transactions, the oldest %s old\n", r.Outbox, duration(r.OutboxAge))
	}
	if i := r.Integrity; i != nil {
		fmt.Fprintf(table, "last verify\t%s, %d findings\n", i.At.Format(time.RFC3339), len(i.Findings))
	}
	for _, f := range r.Following {
		bytes := "-"
		if f.LagBytes != nil {
			bytes = size(*f.LagBytes)
		}
		fmt.Fprintf(table, "\nFOLLOWING\tPOSITION\tLAST APPLIED\tLAG\tBYTES\n%s\t%s\t%s\t%s\t%s\n", f.Origin, f.Position, f.AppliedAt.UTC().Format(time.RFC3339), duration(f.Lag), bytes)
		if len(f.Tables) > 0 {
			fmt.Fprintln(table, "\nTABLE\tCHANGES WAITING\tLAG")
		}
		for _, t := range f.Tables {
			fmt.Fprintf(table, "%s\t%d%s\t%s\n", t.Table, t.Changes, map[bool]string{true: " or more"}[f.TablesPartial], duration(t.Lag))
		}
	}
	if len(r.Slots) > 0 {
		fmt.Fprintln(table, "\nSLOT\tREAD\tPOSITION\tRETAINED WAL\tUNACKNOWLEDGED")
	}
	for _, s := range r.Slots {
		fmt.Fprintf(table, "%s\t%t\t%s\t%s\t%s\n", s.Name, s.Active, s.Position, size(s.Retained), size(s.LagBytes))
	}
	if len(r.Workers) > 0 {
		fmt.Fprintln(table, "\nWORKER\tLAST CONTACT\tLAG THEN\tSCHEMA\tINTEGRITY\tPARKED\tSUSPENDED\tRETENTION LEFT")
	}
	for _, w := range r.Workers {
		left := "-"
		if w.RetentionLeft != nil {
			left = duration(*w.RetentionLeft)
		}
		fmt.Fprintf(table, "%s\t%s ago\t%s\t%d\t%s\t%d\t%t\t%s\n", w.Name, duration(r.Now.Sub(w.LastContact).Seconds()), duration(w.Lag),
			w.SchemaVersion, w.Integrity, w.Parked, w.Suspended != "", left)
	}
	for _, p := range r.Problems {
		fmt.Fprintf(table, "\nproblem: %s\n    fix: %s\n", strings.Join(strings.Fields(p.What), " "), p.Fix)
	}
	return table.Flush()
}

func duration(seconds float64) string {
	const day = 24 * 60 * 60
	if seconds >= 2*day {
		return fmt.Sprintf("%.1fd", seconds/day)
	}
	return (time.Duration(max(seconds, 0)) * time.Second).String()
}

func size(bytes uint64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
