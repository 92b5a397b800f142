package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// help is the --help of a program, or of one of its commands.
type help struct {
	command    string // such as "migrate up"; empty for the program
	usage      string
	paragraphs []string
	examples   []string
	arguments  []entry
	flags      []entry // a command has only its own
	commands   []*help
}

// entry is one row of a two-column list.
type entry struct{ term, text string }

var (
	// A row starts within six columns; its text wraps further in.
	row      = regexp.MustCompile(`^ {2,6}(\S.*?)(?: {2,}(.*))?$`)
	flagName = regexp.MustCompile(`--([a-z0-9-]+)(=)?`)
)

func readHelp(program, command string) (*help, error) {
	cmd := exec.Command(program, append(strings.Fields(command), "--help")...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "COLUMNS=110"), os.Stderr
	text, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmd, err)
	}
	h, section := &help{command: command}, ""
	var commands []entry
	for block := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
		lines := strings.Split(block, "\n")
		if heading, ok := strings.CutSuffix(lines[0], ":"); ok && !strings.Contains(heading, " ") {
			section, lines = heading, lines[1:]
		} else if !strings.HasPrefix(block, " ") {
			section = ""
		}
		switch usage, isUsage := strings.CutPrefix(block, "Usage: "); {
		case isUsage:
			h.usage = usage
		case section == "Examples":
			h.examples = append(h.examples, lines...)
		case section == "Arguments":
			h.arguments = appendRows(h.arguments, lines)
		case section == "Flags":
			h.flags = appendRows(h.flags, lines)
		case section == "Commands":
			commands = appendRows(commands, lines)
		default:
			h.paragraphs = append(h.paragraphs, strings.Join(strings.Fields(block), " "))
		}
	}
	if h.usage == "" || len(h.paragraphs) == 0 {
		return nil, fmt.Errorf("%s gives no usage or no description", cmd)
	}
	for _, listed := range commands {
		sub, err := readHelp(program, listed.term)
		if err != nil {
			return nil, err
		}
		sub.flags = slices.DeleteFunc(sub.flags, func(own entry) bool { return slices.Contains(h.flags, own) })
		h.commands = append(h.commands, sub)
	}
	return h, nil
}

func appendRows(rows []entry, lines []string) []entry {
	for _, line := range lines {
		if match := row.FindStringSubmatch(line); match != nil {
			rows = append(rows, entry{match[1], match[2]})
		} else if len(rows) > 0 {
			rows[len(rows)-1].text += " " + strings.TrimSpace(line)
		}
	}
	return rows
}

// flag returns a flag's long name, and whether it takes a value.
func (e entry) flag() (name string, takesValue bool) {
	match := flagName.FindStringSubmatch(e.term)
	return match[1], match[2] != ""
}

// firstSentence is short enough for a menu.
func firstSentence(text string) string {
	text, _, _ = strings.Cut(text, " ($")
	text, _, _ = strings.Cut(text, ". ")
	return strings.TrimSuffix(text, ".")
}
