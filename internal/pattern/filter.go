package pattern

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/walpipe/walpipe/internal/fault"
)

// Filter takes the tables that match Include, or all if it is empty, less those that match Exclude.
type Filter struct {
	Include []Pattern `json:"include,omitempty"`
	Exclude []Pattern `json:"exclude,omitempty"`
}

// IsZero reports whether the filter has no patterns.
func (f Filter) IsZero() bool { return len(f.Include)+len(f.Exclude) == 0 }

// Match reports whether the filter takes a table that goes by any of these names:
// its own, and those of the tables that it is a partition of.
func (f Filter) Match(names ...Name) bool {
	matches := func(p Pattern) bool { return slices.ContainsFunc(names, p.Match) }
	return (len(f.Include) == 0 || slices.ContainsFunc(f.Include, matches)) && !slices.ContainsFunc(f.Exclude, matches)
}

// Flags are the command-line spelling of a Filter.
type Flags struct {
	Table   []string `sep:"none" placeholder:"PATTERN" help:"Take only these tables, such as public.sales or 'shop.*'. Repeat it, or separate by commas."`
	Exclude []string `sep:"none" placeholder:"PATTERN" help:"Leave out these tables."`
}

// Filter parses the flags.
func (f Flags) Filter() (filter Filter, err error) {
	if filter.Include, err = parseLists(f.Table); err == nil {
		filter.Exclude, err = parseLists(f.Exclude)
	}
	return filter, err
}

func parseLists(lists []string) (patterns []Pattern, err error) {
	for _, list := range lists {
		for _, text := range splitOutsideQuotes(list, ",") {
			p, err := Parse(text)
			if err != nil {
				return nil, fault.Usage(err)
			}
			patterns = append(patterns, p)
		}
	}
	return patterns, nil
}

var lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// AddFile adds the patterns of a filter file in pgcopydb's INI form.
func (f *Filter) AddFile(path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	section, number, before := "", 0, len(f.Include)+len(f.Exclude)
	for line := range strings.Lines(lineEndings.Replace(strings.TrimPrefix(string(content), "\ufeff"))) {
		number++
		line = splitOutsideQuotes(splitOutsideQuotes(line, "#")[0], ";")[0]
		if strings.HasPrefix(line, "[") && strings.HasSuffix(line, "]") {
			section = strings.ToLower(strings.TrimSpace(line[1 : len(line)-1]))
			err = checkSection(section)
		} else if line != "" {
			err = f.addEntry(section, line)
		}
		if err != nil {
			return fmt.Errorf("%s, line %d: %w", path, number, err)
		}
	}
	if len(f.Include)+len(f.Exclude) == before {
		return fmt.Errorf("%s names no table or schema", path)
	}
	return nil
}

var sections = []string{"include-only-table", "include-only-schema", "exclude-table", "exclude-schema", "exclude-table-data", "exclude-index"}

func checkSection(section string) error {
	if !slices.Contains(sections, section) {
		return fmt.Errorf("unknown section %.60q; the sections are %s", section, strings.Join(sections, ", "))
	}
	return nil
}

func (f *Filter) addEntry(section, entry string) error {
	switch {
	case section == "":
		return fmt.Errorf("%.60q stands before any section, such as [include-only-table]", entry)
	case section == "exclude-index":
		return nil // indexes are not replicated
	case strings.HasPrefix(entry, "~/") || strings.Contains(entry, ".~/"):
		return fmt.Errorf("%.60q is a regular expression; use * and ? instead", entry)
	case len(splitOutsideQuotes(entry, " ")) > 1 || len(splitOutsideQuotes(entry, ",")) > 1:
		return fmt.Errorf("%.60q is not one name; write one on each line, in double quotes if it has a space or comma", entry)
	case strings.HasSuffix(section, "-schema"):
		entry += ".*"
	}
	p, err := Parse(entry)
	if strings.HasPrefix(section, "include") {
		f.Include = append(f.Include, p)
	} else {
		f.Exclude = append(f.Exclude, p)
	}
	return err
}
