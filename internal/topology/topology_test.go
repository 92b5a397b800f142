package topology

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFilesAsPeopleWriteThem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "topology.yaml")
	for content, want := range map[string]string{
		"\ufefftables:\r\n- {match: a, to: &shop s-1}\r\n- {match: b, to: [*shop, hq]}": "a [s-1]; b [s-1 hq]; ",
		"tables:\n\t- match: a":             "line 2: found character that cannot start any token (indent with spaces",
		"tables:\n- match: a, b":            `line 2: table pattern "a, b": it has a comma`,
		"tables:\n- {match: a, keyless: ~}": `line 2: "" is not one of`,
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		rules, err := Read(path)
		got := ""
		for _, rule := range rules {
			got += fmt.Sprintf("%s %s; ", rule.Match, rule.Nodes)
		}
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: %s", content, got)
		}
	}
}
