package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func programs(t *testing.T) (names []string) {
	entries, err := os.ReadDir(binDir)
	must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestEveryProgramKeepsTheSameManners(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for _, name := range programs(t) {
		if help := s.run(name + " --help"); !strings.Contains(help, "Examples:") || !strings.Contains(help, "$WALPIPE_LOG_FORMAT") {
			t.Errorf("%s --help lacks examples or variables:\n%s", name, help)
		}
		if version := s.run(name + " --version"); !strings.HasPrefix(version, name+" ") {
			t.Errorf("%s --version gives %q", name, version)
		}
		if stdout := s.fail(name+" --no-such-flag", 64, "--no-such-flag").stdout.String(); stdout != "" {
			t.Errorf("%s wrote a usage error to standard output: %s", name, stdout)
		}
	}
	s.expect(`(pgapply --log-format json absent 2>&1 || true) | jq -r '[.level, .program, .status] | join(" ")'`, "ERROR pgapply 1")
}

func TestNoPasswordReachesAMessage(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.write("lines", insertLine("1", "0"))
	for _, line := range []string{
		"pgcapture postgres://u:hunter2@127.0.0.1/db",
		"pgcapture --source postgres://u:hunter2/x@127.0.0.1:bad/db",
		"pgcapture --source 'password=hunter2 port=bad'",
		"pgcapture --sauce=postgres://u:hunter2@127.0.0.1/db",
		`pgapply --target "${WALPIPE_TARGET/postgres@/nobody:hunter2@}" lines`,
		"pgapply postgres://u:hunter2@127.0.0.1/db",
		"natspub --nats nats://u:hunter2%zz@127.0.0.1 lines",
		"natspub nats://u:hunter2@127.0.0.1",
		"schemactl --db 'password=hunter2 port=bad' cleanup",
	} {
		job := s.spawn(line, nil, nil)
		if job.status() == 0 || strings.Contains(job.stderr.String(), "hunter2") {
			t.Errorf("%s: status %d:\n%s", line, job.status(), job.stderr.String())
		}
	}
}

func TestImportRules(t *testing.T) {
	t.Parallel()
	const module = "github.com/walpipe/walpipe/"
	stages := map[string]string{"pgcapture": "capture", "pgapply": "apply", "natspub": "publish", "natssub": "subscribe", "outboxrelay": "relay"}
	forbidden := map[string][]string{"format": {"jackc", "nats-io", module + "internal"}}
	for program := range stages {
		driver := "nats-io"
		if strings.HasPrefix(program, "nats") {
			driver = "jackc"
		}
		forbidden["cmd/"+program] = []string{driver}
		for other, stage := range stages {
			if other != program {
				forbidden["cmd/"+program] = append(forbidden["cmd/"+program], module+"internal/"+stage+"\n")
			}
		}
	}
	for pkg, names := range forbidden {
		dependencies, err := exec.Command("go", "list", "-deps", module+pkg).Output()
		must(t, err)
		for _, name := range names {
			if strings.Contains(string(dependencies), name) {
				t.Errorf("%s depends on %s", pkg, name)
			}
		}
	}
}

var (
	commandName = regexp.MustCompile(`(?m)^  ([a-z]+(?: [a-z]+)?)  `)
	sharedFlags = regexp.MustCompile(`(?s)\nFlags:\n.*Show the version\.\n*`)
)

// Run with WALPIPE_TEST_UPDATE=1 to write the page again.
func TestReferenceEqualsHelp(t *testing.T) {
	t.Parallel()
	s := newShell(t).with("COLUMNS=110")
	page := "# Reference\n\nEvery flag has the variable shown beside it. This page is made from `--help`.\n"
	for _, name := range programs(t) {
		help := s.run(name + " --help")
		page += "\n## " + name + "\n\n```\n" + help + "\n```\n"
		_, commands, _ := strings.Cut(help, "\nCommands:\n")
		for _, command := range commandName.FindAllStringSubmatch(commands, -1) {
			// Its own part, without the flags that all commands share.
			own := sharedFlags.ReplaceAllString(s.run(name+" "+command[1]+" --help"), "\nFlags:\n")
			page += "\n### " + name + " " + command[1] + "\n\n```\n" + strings.TrimSuffix(strings.TrimSpace(own), "\n\nFlags:") + "\n```\n"
		}
	}
	path := filepath.Join("..", "..", "docs", "reference.md")
	if os.Getenv("WALPIPE_TEST_UPDATE") != "" {
		must(t, os.WriteFile(path, []byte(page), 0o644))
	}
	written, err := os.ReadFile(path)
	if must(t, err); string(written) != page {
		t.Fatal("docs/reference.md differs from --help; run this test with WALPIPE_TEST_UPDATE=1")
	}
}
