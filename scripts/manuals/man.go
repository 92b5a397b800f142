package main

import (
	"fmt"
	"strings"
)

const manEnding = `.SH EXIT STATUS
.TP
0
The work is done, or a signal asked for a stop.
.TP
1
A person must act. The message says how.
.TP
64
The command line is wrong.
.TP
75
Nothing is lost; start it again.
.SH SEE ALSO
The manual, in share/doc/walpipe under /usr or /usr/local.
`

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`)

// roff escapes a line, which may then start with a dot.
func roff(line string) string { return `\&` + roffEscapes.Replace(line) }

func manPage(name, version string, root *help) string {
	var page strings.Builder
	fmt.Fprintf(&page, ".TH %s 1 \"\" \"walpipe %s\"\n.nh\n.ad l\n", strings.ToUpper(name), version)
	fmt.Fprintf(&page, ".SH NAME\n%s \\- %s\n", name, roffEscapes.Replace(firstSentence(root.paragraphs[0])))
	fmt.Fprintf(&page, ".SH SYNOPSIS\n%s\n.SH DESCRIPTION\n", roff(root.usage))
	describe(&page, root, ".SH OPTIONS\n")
	if len(root.commands) > 0 {
		page.WriteString(".SH COMMANDS\n")
	}
	for _, command := range root.commands {
		fmt.Fprintf(&page, ".SS %s\n", roff(command.usage))
		describe(&page, command, "")
	}
	if len(root.examples) > 0 {
		page.WriteString(".SH EXAMPLES\n.nf\n")
		for _, line := range root.examples {
			fmt.Fprintln(&page, roff(strings.TrimSpace(line)))
		}
		page.WriteString(".fi\n")
	}
	return page.String() + manEnding
}

func describe(page *strings.Builder, h *help, flagsHeading string) {
	for _, paragraph := range h.paragraphs {
		fmt.Fprintf(page, ".PP\n%s\n", roff(paragraph))
	}
	list(page, "", h.arguments)
	list(page, flagsHeading, h.flags)
}

func list(page *strings.Builder, heading string, entries []entry) {
	if len(entries) > 0 {
		page.WriteString(heading)
	}
	for _, e := range entries {
		fmt.Fprintf(page, ".TP\n\\fB%s\\fR\n%s\n", roff(e.term), roff(e.text))
	}
}
