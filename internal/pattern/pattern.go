// Package pattern chooses tables by name.
package pattern

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Pattern matches names as pg_dump's patterns do: schema.table, with * and ?,
// folded to lower case outside double quotes. Without a dot it matches in any schema.
type Pattern struct {
	text          string
	schema, table *regexp.Regexp
}

// token is a quoted name, or any one character.
var token = regexp.MustCompile(`(?s)"(?:[^"]|"")*"|.`)

// Parse reads one pattern.
func Parse(text string) (Pattern, error) {
	parts, err := parseParts(text)
	if err == nil && len(parts) > 2 {
		err = errors.New("it has more than one dot; put a name that has a dot in double quotes")
	}
	if err != nil {
		return Pattern{}, fmt.Errorf("table pattern %q: %w", text, err)
	}
	if len(parts) == 1 {
		parts = []*regexp.Regexp{regexp.MustCompile(""), parts[0]}
	}
	return Pattern{strings.TrimSpace(text), parts[0], parts[1]}, nil
}

func parseParts(text string) (parts []*regexp.Regexp, err error) {
	for _, part := range splitOutsideQuotes(text, ".") {
		var expression strings.Builder
		for _, t := range token.FindAllString(part, -1) {
			switch {
			case t == `"`:
				return nil, errors.New("a double quote is not closed")
			case t == ",":
				return nil, errors.New("it has a comma; write several patterns as a list, and a name that has one in double quotes")
			case t[0] == '"':
				expression.WriteString(regexp.QuoteMeta(strings.ReplaceAll(t[1:len(t)-1], `""`, `"`)))
			case t == "*":
				expression.WriteString(".*")
			case t == "?":
				expression.WriteString(".")
			case len(t) == 1: // PostgreSQL folds only ASCII
				expression.WriteString(regexp.QuoteMeta(strings.ToLower(t)))
			default:
				expression.WriteString(t)
			}
		}
		if expression.Len() == 0 {
			return nil, errors.New("a name is empty")
		}
		compiled, err := regexp.Compile("(?s)^" + expression.String() + "$")
		if err != nil {
			return nil, err
		}
		parts = append(parts, compiled)
	}
	return parts, nil
}

func splitOutsideQuotes(text, separator string) []string {
	var pieces []string
	start := 0
	for _, span := range token.FindAllStringIndex(text, -1) {
		if text[span[0]:span[1]] == separator {
			pieces, start = append(pieces, strings.TrimSpace(text[start:span[0]])), span[1]
		}
	}
	return append(pieces, strings.TrimSpace(text[start:]))
}

// Match reports whether the pattern matches a table.
func (p Pattern) Match(name Name) bool {
	return p.schema.MatchString(name.Schema) && p.table.MatchString(name.Table)
}

// TakesWholeSchema reports whether the pattern says nothing of a table's own name.
func (p Pattern) TakesWholeSchema() bool { return p.table.String() == "(?s)^.*$" }

func (p Pattern) String() string { return p.text }

// MarshalText implements encoding.TextMarshaler.
func (p Pattern) MarshalText() ([]byte, error) { return []byte(p.text), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	*p, err = Parse(string(text))
	return err
}

// Name is a table's name.
type Name struct{ Schema, Table string }

var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)

// String spells the name for people, and as a pattern that matches it alone.
func (n Name) String() string { return quoteIfNeeded(n.Schema) + "." + quoteIfNeeded(n.Table) }

// Pattern matches this name alone.
func (n Name) Pattern() Pattern {
	p, _ := Parse(n.String()) // String quotes whatever needs it
	return p
}

func quoteIfNeeded(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}
