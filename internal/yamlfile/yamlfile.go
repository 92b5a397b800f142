// Package yamlfile reads YAML that people write, and names the file and line of each mistake.
package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// File is a document being read. It keeps the first error.
type File struct {
	Root *yaml.Node
	Err  error
	path string
}

// Open parses a file. Needs says what an empty one lacks.
func Open(path, needs string) (*File, error) {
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
		return nil, fmt.Errorf("%s is empty; it needs %s", path, needs)
	} else if err != nil {
		cause := strings.TrimPrefix(err.Error(), "yaml: ")
		if strings.Contains(cause, "alphabetic or numeric") || strings.Contains(cause, "unknown anchor") {
			cause += " (a pattern that starts with * needs quotes)"
		} else if strings.Contains(cause, "cannot start any token") {
			cause += " (indent with spaces, not tabs, and quote a value that starts with @, ` or %)"
		}
		return nil, fmt.Errorf("%s, %s", path, cause)
	}
	f := &File{Root: document.Content[0], path: path}
	if err := decoder.Decode(&second); !errors.Is(err, io.EOF) && (err != nil || second.Content[0].Tag != "!!null") {
		f.Fail(&second, "a second YAML document starts")
	}
	return f, f.Err
}

// At names a node's place.
func (f *File) At(node *yaml.Node) string { return fmt.Sprintf("%s, line %d", f.path, node.Line) }

// Fail records a mistake.
func (f *File) Fail(at *yaml.Node, message string) {
	if f.Err == nil {
		f.Err = fmt.Errorf("%s: %s", f.At(at), message)
	}
}

// Mapping returns the fields of a node that may have only these keys.
func (f *File) Mapping(node *yaml.Node, keys ...string) map[string]*yaml.Node {
	fields := map[string]*yaml.Node{}
	if node.Kind != yaml.MappingNode {
		f.Fail(node, "expected the keys "+strings.Join(keys, ", "))
		return fields
	}
	for pair := range slices.Chunk(node.Content, 2) {
		switch key := pair[0].Value; {
		case !slices.Contains(keys, key):
			f.Fail(pair[0], fmt.Sprintf("unknown key %.60q; the keys here are %s", key, strings.Join(keys, ", ")))
		case fields[key] != nil:
			f.Fail(pair[0], fmt.Sprintf("%q is given twice", key))
		default:
			fields[key] = resolve(pair[1])
		}
	}
	return fields
}

// resolve follows an alias, and keeps ~ and null from passing for names.
func resolve(node *yaml.Node) *yaml.Node {
	if node = cmp.Or(node.Alias, node); node.Tag == "!!null" {
		node.Value = ""
	}
	return node
}

// Choice returns one of the values, or "" if there is no node.
func (f *File) Choice(node *yaml.Node, values ...string) string {
	if node == nil {
		return ""
	}
	if !slices.Contains(values, node.Value) {
		f.Fail(node, fmt.Sprintf("%.60q is not one of %s", node.Value, strings.Join(values, ", ")))
	}
	return node.Value
}

// List takes one value for a list of one. What says what each should be.
func (f *File) List(node *yaml.Node, what string) []*yaml.Node {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	for i := range items {
		item := resolve(items[i])
		if items[i] = item; item.Kind != yaml.ScalarNode || item.Tag == "!!null" {
			f.Fail(item, "expected "+what+", or a list of them")
		}
	}
	return items
}
