package migrate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/walpipe/walpipe/internal/postgres"
	"github.com/walpipe/walpipe/internal/sqlscript"
	"github.com/walpipe/walpipe/internal/store"
)

// runAlone runs statements that cannot be in a transaction, and then records them. None changes what
// a row looks like, so it does not matter that workers run them later in the stream than main did.
func (r *runner) runAlone(ctx context.Context) (err error) {
	original, err := store.Indexes(ctx, r.Conn)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.dropNewIndexes(context.WithoutCancel(ctx), original))
		}
	}()
	var steps []store.Step
	for before, statements := original, r.statements; len(statements) > 0; statements = statements[1:] {
		step := r.newStep(statements[0])
		if r.settings, err = r.execute(ctx, statements[0]); err != nil {
			return err
		}
		after, err := store.Indexes(ctx, r.Conn)
		if err != nil {
			return err
		}
		if step.Alone, step.Indexes = true, r.changedIndexes(before, after); !onlySets(statements[0]) {
			steps = append(steps, step)
		}
		before = after
	}
	// A new unique index may be on a column that every worker fills with the same numbers.
	if r.main != nil && slices.ContainsFunc(r.statements, func(s sqlscript.Statement) bool { return s.Is("CREATE") }) {
		if err := r.checkWritable(ctx); err != nil {
			return err
		}
	}
	return r.inTransaction(ctx, func() error {
		for _, step := range steps {
			if err := cmp.Or(store.Send(ctx, r.Conn, step), store.Send(ctx, r.Conn, store.StepEnd{})); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *runner) changedIndexes(before, after map[string]string) map[string]string {
	changed := map[string]string{}
	for name := range before {
		if _, kept := after[name]; !kept {
			changed[name] = ""
		}
	}
	for name, definition := range after {
		if _, old := before[name]; !old {
			changed[name] = definition
		}
	}
	maps.DeleteFunc(changed, func(name, _ string) bool { return !r.mayHaveMade(name) })
	return changed
}

var (
	unnamedIndex = regexp.MustCompile(`(?i)CONCURRENTLY\s+ON\s+(?:ONLY\s+)?(?:\S+\.)?"?([^\s"(]+)`)
	reindexed    = regexp.MustCompile(`_cc(new|old)\d*$`)
)

// mayHaveMade tells the migration's own indexes from those that another session makes or drops meanwhile.
func (r *runner) mayHaveMade(index string) bool {
	sql, name := strings.ToLower(r.sql), strings.ToLower(strings.Trim(index[strings.LastIndex(index, ".")+1:], `"`))
	return strings.Contains(sql, name) || strings.Contains(sql, "reindex") && reindexed.MatchString(name) ||
		slices.ContainsFunc(unnamedIndex.FindAllStringSubmatch(sql, -1), func(on []string) bool { return strings.HasPrefix(name, on[1][:min(len(on[1]), 20)]) })
}

// dropNewIndexes takes back what a failed migration built, or half built. Its connection may be broken or have odd settings.
func (r *runner) dropNewIndexes(ctx context.Context, original map[string]string) error {
	conn, err := postgres.Connect(ctx, r.Conn.Config())
	if err != nil {
		return err
	}
	defer postgres.Close(conn.PgConn())
	present, err := store.Indexes(ctx, conn)
	for name := range present {
		if _, old := original[name]; !old && err == nil && r.mayHaveMade(name) {
			_, err = conn.Exec(ctx, "DROP INDEX CONCURRENTLY "+name) // quoted by the server
		}
	}
	return err
}
