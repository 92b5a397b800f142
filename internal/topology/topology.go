// Package topology reads the file that declares a fleet.
package topology

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/publication"
)

// Read returns a file's rules, in order.
func Read(path string) ([]publication.Rule, error) {
	const largest = 4 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, largest+1))
	if err != nil || len(content) > largest {
		return nil, cmp.Or(err, fmt.Errorf("%s is larger than %d bytes", path, largest))
	}
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s is empty; it needs a list of tables", path)
	} else if err != nil {
		cause := strings.TrimPrefix(err.Error(), "yaml: ")
		if strings.Contains(cause, "alphabetic or numeric") || strings.Contains(cause, "unknown anchor") {
			cause += " (a pattern that starts with * needs quotes)"
		}
		return nil, fmt.Errorf("%s, %s", path, cause)
	}
	r := reader{path: path}
	if err := decoder.Decode(&second); !errors.Is(err, io.EOF) && (err != nil || second.Content[0].Tag != "!!null") {
		r.fail(&second, "a second YAML document starts")
	}
	rules := r.rules(document.Content[0])
	return rules, r.err
}

// reader keeps the first error.
type reader struct {
	path string
	err  error
}

func (r *reader) fail(at *yaml.Node, message string) {
	if r.err == nil {
		r.err = fmt.Errorf("%s, line %d: %s", r.path, at.Line, message)
	}
}

func (r *reader) rules(root *yaml.Node) (rules []publication.Rule) {
	top := r.mapping(root, "tables", "keyless")
	tables := top["tables"]
	if tables == nil || tables.Kind != yaml.SequenceNode || len(tables.Content) == 0 {
		r.fail(cmp.Or(tables, root), `"tables" must be a list of rules, each like "- match: public.*"`)
		return nil
	}
	for _, entry := range tables.Content {
		fields := r.mapping(entry, "match", "writers", "to", "keyless")
		if fields["match"] == nil {
			r.fail(entry, `the rule has no "match"`)
			continue
		}
		rule := publication.Rule{
			Writable: r.choice(fields["writers"], "main", "workers") == "workers",
			Keyless:  publication.Keyless(r.choice(cmp.Or(fields["keyless"], top["keyless"]), "full", "inserts", "skip")),
			Nodes:    r.nodes(fields["to"]),
		}
		for _, match := range r.list(fields["match"]) {
			var err error
			if rule.Match, err = pattern.Parse(match.Value); err != nil {
				r.fail(match, err.Error())
			}
			rule.At = fmt.Sprintf("%s, line %d", r.path, match.Line)
			rules = append(rules, rule)
		}
	}
	return rules
}

func (r *reader) mapping(node *yaml.Node, keys ...string) map[string]*yaml.Node {
	fields := map[string]*yaml.Node{}
	if node.Kind != yaml.MappingNode {
		r.fail(node, "expected the keys "+strings.Join(keys, ", "))
		return fields
	}
	for pair := range slices.Chunk(node.Content, 2) {
		switch key := pair[0].Value; {
		case !slices.Contains(keys, key):
			r.fail(pair[0], fmt.Sprintf("unknown key %.60q; the keys here are %s", key, strings.Join(keys, ", ")))
		case fields[key] != nil:
			r.fail(pair[0], fmt.Sprintf("%q is given twice", key))
		default:
			fields[key] = cmp.Or(pair[1].Alias, pair[1])
		}
	}
	return fields
}

func (r *reader) choice(node *yaml.Node, values ...string) string {
	if node == nil {
		return ""
	}
	if !slices.Contains(values, node.Value) {
		r.fail(node, fmt.Sprintf("%.60q is not one of %s", node.Value, strings.Join(values, ", ")))
	}
	return node.Value
}

// list takes one value for a list of one.
func (r *reader) list(node *yaml.Node) []*yaml.Node {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	for _, item := range items {
		if item.Kind != yaml.ScalarNode || item.Tag == "!!null" {
			r.fail(item, "expected a pattern, or a list of them")
		}
	}
	return items
}

var nodePattern = regexp.MustCompile(`^[A-Za-z0-9_*?-]+$`)

func (r *reader) nodes(node *yaml.Node) []string {
	if node == nil {
		return nil
	}
	patterns := []string{}
	for _, item := range r.list(node) {
		if !nodePattern.MatchString(item.Value) {
			r.fail(item, fmt.Sprintf("%.60q is not a node's name: letters, digits, - and _, with * and ? for several", item.Value))
		}
		patterns = append(patterns, item.Value)
	}
	return patterns
}
