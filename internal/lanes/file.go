// Package lanes reads the file that splits an origin into streams and partitions, and sorts rows by it.
package lanes

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/cli"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/yamlfile"
)

// Plan is a file's rules. Lanes are numbered as in Layout.Lanes.
type Plan struct {
	Layout format.Layout
	Rules  []*Rule
	// Retention is what the file says of each stream beside the default one.
	Retention map[string]broker.Retention
}

// Rule gives some tables one lane, or several that share their rows by key.
type Rule struct {
	match pattern.Filter
	// Stream is empty for the default one.
	Stream string
	Key    []string
	// First is the number of its first lane.
	First, Partitions int
}

// A layout travels in the header of messages, and a list of lanes on a line.
const (
	maxLanes      = 256
	maxStreamName = 64
	// MaxLayout is the longest Layout.
	MaxLayout = 8 << 10
)

// Read reads a file, for the natspub whose own stream is defaultStream.
func Read(path, defaultStream string) (*Plan, error) {
	file, err := yamlfile.Open(path, "a list of lanes")
	if err != nil {
		return nil, err
	}
	list := file.Mapping(file.Root, "lanes")["lanes"]
	if list == nil || list.Kind != yaml.SequenceNode {
		file.Fail(cmp.Or(list, file.Root), `"lanes" must be a list of rules, each like "- {match: public.sale, stream: SALES}"`)
		return nil, file.Err
	}
	r := reader{File: file, plan: &Plan{Retention: map[string]broker.Retention{}}, defaultStream: defaultStream, names: []string{format.DefaultLane}}
	meaning, layout, count := sha256.New(), "", 1
	for _, entry := range list.Content {
		rule := r.rule(entry)
		if r.Err != nil {
			return nil, r.Err
		}
		rule.First, count, r.plan.Rules = count, count+rule.Partitions, append(r.plan.Rules, rule)
		fmt.Fprintf(meaning, "%q %q\n", rule.match.Include, rule.Key)
		if layout += fmt.Sprintf(" %s:%d", r.name(rule), rule.Partitions); count > maxLanes || len(layout) > MaxLayout-8 {
			r.Fail(entry, fmt.Sprintf("there may be %d lanes, with %d bytes of names", maxLanes, MaxLayout))
		}
	}
	r.plan.Layout = format.Layout(fmt.Sprintf("%.4x%s", meaning.Sum(nil), layout))
	return r.plan, r.Err
}

type reader struct {
	*yamlfile.File
	plan          *Plan
	defaultStream string
	names         []string
}

func (r *reader) rule(entry *yaml.Node) *Rule {
	fields := r.Mapping(entry, "match", "stream", "max_age", "max_bytes", "replicas", "partitions", "key")
	rule := &Rule{Partitions: int(cmp.Or(r.number(fields["partitions"], format.MaxPartitions), 1))}
	for _, match := range r.List(cmp.Or(fields["match"], &yaml.Node{Kind: yaml.SequenceNode}), "a pattern") {
		p, err := pattern.Parse(match.Value)
		if rule.match.Include = append(rule.match.Include, p); err != nil {
			r.Fail(match, err.Error())
		}
	}
	if key := fields["key"]; key != nil {
		for _, column := range r.List(key, "a column's name") {
			if rule.Key = append(rule.Key, column.Value); column.Value == "" || strings.Contains(column.Value, ",") {
				r.Fail(column, "write several columns as a list: [shop, id]")
			}
		}
	}
	if stream := fields["stream"]; stream != nil && stream.Value != r.defaultStream {
		if rule.Stream = stream.Value; broker.CheckStreamName(rule.Stream) != nil || len(rule.Stream) > maxStreamName {
			r.Fail(stream, fmt.Sprintf("a stream's name has up to %d letters, digits, - and _", maxStreamName))
		}
	}
	switch r.retention(entry, fields, rule.Stream); {
	case rule.match.IsZero():
		r.Fail(entry, `the rule has no "match"`)
	case rule.Partitions > 1 && len(rule.Key) == 0:
		r.Fail(entry, `"partitions" needs a "key": one or more columns of the primary key`)
	case rule.Partitions == 1 && len(rule.Key) > 0:
		r.Fail(entry, `"key" needs "partitions" of 2 or more`)
	}
	return rule
}

func (r *reader) retention(entry *yaml.Node, fields map[string]*yaml.Node, stream string) {
	given := broker.Retention{MaxBytes: r.number(fields["max_bytes"], 1<<62), Replicas: int(r.number(fields["replicas"], 5))}
	if age := fields["max_age"]; age != nil {
		if given.MaxAge, _ = cli.ParseDuration(age.Value); given.MaxAge <= 0 {
			r.Fail(age, fmt.Sprintf("%.60q is not an age such as 36h or 30d", age.Value))
		}
	}
	switch before := r.plan.Retention[stream]; {
	case given == broker.Retention{} || given == before:
	case stream == "":
		r.Fail(entry, `the rule has no "stream" of its own, and natspub's flags say what the default one keeps`)
	case before != broker.Retention{}:
		r.Fail(entry, "an earlier rule has said what stream "+stream+" keeps")
	default:
		r.plan.Retention[stream] = given
	}
}

// number is 0 if there is no node.
func (r *reader) number(node *yaml.Node, largest int64) int64 {
	if node == nil {
		return 0
	}
	n, err := strconv.ParseInt(node.Value, 10, 64)
	if err != nil || n < 1 || n > largest {
		r.Fail(node, fmt.Sprintf("%.60q is not a whole number from 1 to %d", node.Value, largest))
	}
	return n
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// name calls a rule after its first pattern.
func (r *reader) name(rule *Rule) string {
	base := strings.Trim(notInName.ReplaceAllString(strings.ToLower(rule.match.Include[0].String()), "_"), "_")
	if base = fmt.Sprintf("%.32s", cmp.Or(base, "tables")); rule.Stream != "" {
		base = rule.Stream + "/" + base
	}
	name := base
	for n := 2; slices.Contains(r.names, name); n++ {
		name = fmt.Sprint(base, "_", n)
	}
	r.names = append(r.names, name)
	return name
}
