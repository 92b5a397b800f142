// Package fleet is what main does for its workers: it keeps the publication and the topology in line with the tables, and sends rows again.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/store"
)

// Main is a connection to a main, and its stored topology.
type Main struct {
	conn    *pgx.Conn
	managed *publication.Managed
}

// Open returns nil if the database is plain, and an error if it is a worker.
func Open(ctx context.Context, conn *pgx.Conn) (*Main, error) {
	node, err := store.ReadNode(ctx, conn)
	switch {
	case err != nil || node.Role == store.Plain:
		return nil, err
	case node.Role == store.Worker:
		return nil, fault.Fixf("run this on main, and the workers follow", "this database is the worker %s", node.Name)
	}
	managed, err := publication.Load(ctx, conn, publication.MainSlot)
	return &Main{conn, managed}, err
}

// ErrNotMain is for the commands that a plain database cannot serve.
var ErrNotMain = fault.Fixf("`schemactl reconcile FILE` makes it one", "this database is not a main")

// CheckMain is for the commands that need a main, but not its topology.
func CheckMain(ctx context.Context, conn *pgx.Conn) error {
	main, err := Open(ctx, conn)
	if main != nil { // even if its publication cannot be read
		return nil
	}
	return cmp.Or(err, ErrNotMain)
}

// Alignment is what Align found and did.
type Alignment struct {
	*publication.Plan
	// Lacking are the tables whose rows some worker does not have yet.
	Lacking []*publication.Table
	// Changes describes, for people, what was changed.
	Changes []string
}

// Align makes the publication and walpipe.topology match the rules, inside the caller's transaction.
// If interim, a table that cannot be published yet is no error.
func (m *Main) Align(ctx context.Context, interim bool) (*Alignment, error) {
	if !m.managed.Choice.IsMain() {
		return nil, fault.Fixf("run `schemactl reconcile FILE` again", "publication %s has lost its topology", publication.MainSlot)
	}
	plan, err := m.managed.Align(ctx, m.conn, interim)
	if err != nil {
		return nil, err
	}
	stored, err := store.Routes(ctx, m.conn)
	if err != nil {
		return nil, err
	}
	byOID := map[uint32]store.Route{}
	for _, route := range stored {
		byOID[route.MainOID] = route
	}
	layouts, err := readLayouts(ctx, m.conn)
	if err != nil {
		return nil, err
	}
	a := &Alignment{Plan: plan}
	for _, t := range plan.MadeFull {
		a.Changes = append(a.Changes, fmt.Sprintf("set REPLICA IDENTITY FULL on %s", t))
	}
	var queries pgx.Batch
	for _, t := range plan.Tables {
		if t.Chosen && !t.Partitioned {
			route := store.Route{Name: t.Name, MainOID: t.OID, Writable: t.Rule.Writable, Nodes: t.Rule.Nodes}
			old, known := byOID[t.OID]
			a.compare(t, route, old, known, interim)
			if layouts.date(&route, stored[t.Name]) || !sameRoute(stored[t.Name], route) {
				store.SaveRoute(&queries, route)
			}
			delete(stored, t.Name)
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(stored), func(a, b pattern.Name) int { return strings.Compare(a.String(), b.String()) }) {
		store.DeleteRoute(&queries, name)
		a.Changes = append(a.Changes, fmt.Sprintf("remove %s: it is no longer replicated, and workers keep the rows that they have", name))
	}
	return a, m.conn.SendBatch(ctx, &queries).Close()
}

func (a *Alignment) compare(t *publication.Table, route, old store.Route, known, interim bool) {
	wider := old.Nodes != nil && (route.Nodes == nil || slices.ContainsFunc(route.Nodes, func(p string) bool { return !slices.Contains(old.Nodes, p) }))
	// A migration keeps its own account of what it wrote to a table while that was not published.
	missed := !interim && t.Treatment > t.WasTreated
	if !known || wider || missed {
		a.Lacking = append(a.Lacking, t)
	}
	if !known {
		a.Changes = append(a.Changes, fmt.Sprintf("add %s: %s", t, describe(t)))
	} else if old.Name = route.Name; !sameRoute(old, route) || t.Treatment != t.WasTreated {
		a.Changes = append(a.Changes, fmt.Sprintf("change %s: %s", t, describe(t)))
	}
}

func sameRoute(a, b store.Route) bool {
	return a.Name == b.Name && a.MainOID == b.MainOID && a.Writable == b.Writable && slices.Equal(a.Nodes, b.Nodes)
}

func describe(t *publication.Table) string {
	text := "written by main"
	if t.Rule.Writable {
		text += " and workers"
	}
	if text += ", sent to " + cmp.Or(strings.Join(t.Rule.Nodes, ", "), "every node"); t.Treatment == publication.InsertsOnly {
		text += ", inserts only"
	}
	return text
}
