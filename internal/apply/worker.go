package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
	"github.com/walpipe/walpipe/internal/outbox"
	"github.com/walpipe/walpipe/internal/store"
)

// checkFromMain keeps a worker to the one origin that it was restored from.
func (a *applier) checkFromMain(origin string) error {
	if a.node.Role != store.Worker || a.config.NoPosition || origin == a.node.Main || format.LaneOrigin(origin, format.DefaultLane) == a.node.Main {
		return nil
	}
	return fault.Fixf("give it its main's stream; if main has been upgraded, see docs/runbook.md, Major upgrade",
		"worker %s takes lines from %s only, and these come from %s", a.node.Name, a.node.Main, cmp.Or(origin, "no origin"))
}

func (a *applier) loadRouting(ctx context.Context) error {
	if a.routing == nil {
		routing, err := outbox.LoadRouting(ctx, a.conn, a.node)
		if err != nil {
			return err
		}
		a.routing = routing
	}
	return nil
}

// routedHere leaves out the changes to tables that a worker does not get.
func (a *applier) routedHere(ctx context.Context, changes []change) ([]change, error) {
	if a.node.Role != store.Worker {
		return changes, nil
	}
	if err := a.loadRouting(ctx); err != nil {
		return nil, err
	}
	elsewhere := func(c change) bool {
		if c.shape.routedBy != a.routing {
			c.shape.routedBy = a.routing
			c.shape.elsewhere = !a.routing.Gets(c.shape.name)
		}
		return c.shape.elsewhere
	}
	if !slices.ContainsFunc(changes, elsewhere) {
		return changes, nil
	}
	return slices.DeleteFunc(slices.Clone(changes), elsewhere), nil
}

// checkSameColumns notices an ALTER TABLE outside a migration, on either side, before it can drop or round a value.
func (t *table) checkSameColumns(s *shape) error {
	for i, name := range s.columns {
		// Other types go by today's name on main, which a later migration may have changed.
		if c := t.byName[name]; c.BuiltIn != "" && s.types[i] != "" && strings.Trim(c.BuiltIn, `"`) != strings.Trim(s.types[i], `"`) {
			return fmt.Errorf("column %q is %s on main and %s here", name, s.types[i], c.BuiltIn)
		}
	}
	for _, c := range t.Columns {
		expected := s.action == format.Insert || s.action == format.Update && !c.Toastable
		if expected && !c.Generated && !slices.Contains(s.columns, c.Name) {
			return fmt.Errorf("main's table has no column %q, and this one has", c.Name)
		}
	}
	return nil
}
