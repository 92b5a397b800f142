// Package topology reads the file that declares a fleet.
package topology

import (
	"cmp"
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/publication"
	"github.com/walpipe/walpipe/internal/yamlfile"
)

// Read returns a file's rules, in order.
func Read(path string) ([]publication.Rule, error) {
	file, err := yamlfile.Open(path, "a list of tables")
	if err != nil {
		return nil, err
	}
	rules := reader{file}.rules(file.Root)
	return rules, file.Err
}

type reader struct{ *yamlfile.File }

func (r reader) rules(root *yaml.Node) (rules []publication.Rule) {
	top := r.Mapping(root, "tables", "keyless")
	tables := top["tables"]
	if tables == nil || tables.Kind != yaml.SequenceNode || len(tables.Content) == 0 {
		r.Fail(cmp.Or(tables, root), `"tables" must be a list of rules, each like "- match: public.*"`)
		return nil
	}
	for _, entry := range tables.Content {
		fields := r.Mapping(entry, "match", "writers", "to", "keyless")
		if fields["match"] == nil {
			r.Fail(entry, `the rule has no "match"`)
			continue
		}
		rule := publication.Rule{
			Writable: r.Choice(fields["writers"], "main", "workers") == "workers",
			Keyless:  publication.Keyless(r.Choice(cmp.Or(fields["keyless"], top["keyless"]), "full", "inserts", "skip")),
			Nodes:    r.nodes(fields["to"]),
		}
		for _, match := range r.List(fields["match"], "a pattern") {
			var err error
			if rule.Match, err = pattern.Parse(match.Value); err != nil {
				r.Fail(match, err.Error())
			}
			rule.At = r.At(match)
			rules = append(rules, rule)
		}
	}
	return rules
}

var nodePattern = regexp.MustCompile(`^[A-Za-z0-9_*?-]+$`)

func (r reader) nodes(node *yaml.Node) []string {
	if node == nil {
		return nil
	}
	patterns := []string{}
	for _, item := range r.List(node, "a pattern") {
		if !nodePattern.MatchString(item.Value) {
			r.Fail(item, fmt.Sprintf("%.60q is not a node's name: letters, digits, - and _, with * and ? for several", item.Value))
		}
		patterns = append(patterns, item.Value)
	}
	return patterns
}
