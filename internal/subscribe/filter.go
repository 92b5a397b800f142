package subscribe

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pattern"
)

// tableFilter is --table and --exclude. The transactions stay, even if empty, so the chain of positions stays whole.
type tableFilter struct {
	filter pattern.Filter
	// id goes into each stamp, so that a sink notices a change. It is empty if nothing is filtered.
	id       string
	verdicts map[pattern.Name]bool
}

func newTableFilter(filter pattern.Filter) *tableFilter {
	f := &tableFilter{filter: filter, verdicts: map[pattern.Name]bool{}}
	if !filter.IsZero() {
		f.id = fmt.Sprintf("%.4x", sha256.Sum256(fmt.Appendf(nil, "%q %q", sorted(filter.Include), sorted(filter.Exclude))))
	}
	return f
}

func sorted(patterns []pattern.Pattern) (texts []string) {
	for _, p := range patterns {
		texts = append(texts, p.String())
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

func (f *tableFilter) takes(line *format.Line) bool {
	name := pattern.Name{Schema: line.Schema, Table: line.Table}
	verdict, known := f.verdicts[name]
	if !known {
		verdict = name.Schema == format.OwnSchema || f.filter.Match(name)
		f.verdicts[name] = verdict
	}
	return verdict
}

// sayUnmatched points out a pattern that may be misspelled.
func (f *tableFilter) sayUnmatched() {
	seen := slices.Collect(maps.Keys(f.verdicts))
	for _, p := range f.filter.Include {
		if len(seen) > 0 && !slices.ContainsFunc(seen, p.Match) {
			slog.Warn("no row matched a pattern; rows carry their partition's name, and patterns fold to lower case outside double quotes", "pattern", p.String())
		}
	}
}
