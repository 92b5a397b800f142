package main

import (
	"fmt"
	"slices"
	"strings"
)

// menu is what may be typed after some command words. Every shell falls back on file names.
type menu struct {
	after        string // such as "migrate up"; empty for the program
	flags, words []entry
}

// menus lists the program's menu first, and each group before its commands.
func menus(root *help) []*menu {
	all := []*menu{{flags: root.flags}}
	for _, command := range root.commands {
		parent := all[0]
		for word := range strings.FieldsSeq(command.command) {
			after := strings.TrimSpace(parent.after + " " + word)
			at := slices.IndexFunc(all, func(m *menu) bool { return m.after == after })
			if at < 0 {
				at, all = len(all), append(all, &menu{after: after, flags: root.flags})
				parent.words = append(parent.words, entry{term: word})
			}
			if after == command.command {
				all[at].flags = slices.Concat(root.flags, command.flags)
				parent.words[len(parent.words)-1].text = command.paragraphs[0]
			}
			parent = all[at]
		}
	}
	return all
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// shellCases is the body of a case statement on the line so far, the longest command first.
func shellCases(root *help, offer func(word, text string) string) string {
	var cases strings.Builder
	for _, m := range slices.Backward(menus(root)) {
		var offers []string
		for _, word := range m.words {
			offers = append(offers, offer(word.term, firstSentence(word.text)))
		}
		for _, flag := range m.flags {
			name, _ := flag.flag()
			offers = append(offers, offer("--"+name, firstSentence(flag.text)))
		}
		pattern := "*"
		if m.after != "" {
			pattern = "*" + quote(" "+m.after+" ") + "*"
		}
		fmt.Fprintf(&cases, "  %s) offers=(%s) ;;\n", pattern, strings.Join(offers, " "))
	}
	return cases.String()
}

func bashCompletion(name string, root *help) string {
	return fmt.Sprintf(`_%[1]s() {
  local offers
  case "${COMP_WORDS[*]:0:COMP_CWORD} " in
%[2]s  esac
  [[ $2 == -* ]] || offers=("${offers[@]/#--*/}")
  mapfile -t COMPREPLY < <(compgen -W "${offers[*]}" -- "$2")
}
complete -o default -F _%[1]s %[1]s
`, name, shellCases(root, func(word, _ string) string { return word }))
}

func zshCompletion(name string, root *help) string {
	return fmt.Sprintf(`#compdef %s
local -a offers
case "${words[1,CURRENT-1]} " in
%sesac
[[ $PREFIX == -* ]] || offers=(${offers:#--*})
compset -P '--*=' && offers=()
_describe 'command or flag' offers || _files
`, name, shellCases(root, func(word, text string) string { return quote(word + ":" + text) }))
}

func fishCompletion(name string, root *help) string {
	var script strings.Builder
	for _, m := range menus(root) {
		conditions := []string{"true"}
		for word := range strings.FieldsSeq(m.after) {
			conditions = append(conditions, "__fish_seen_subcommand_from "+word)
		}
		when, choices := strings.Join(conditions, "; and "), ""
		for _, word := range m.words {
			choices += " " + word.term
		}
		for _, word := range m.words {
			unchosen := quote(when + "; and not __fish_seen_subcommand_from" + choices)
			fmt.Fprintf(&script, "complete -c %s -n %s -f -a %s -d %s\n", name, unchosen, word.term, quote(firstSentence(word.text)))
		}
		for _, flag := range m.flags {
			if m.after != "" && slices.Contains(root.flags, flag) {
				continue // fish adds menus together
			}
			long, takesValue := flag.flag()
			if takesValue {
				long += " -r"
			}
			fmt.Fprintf(&script, "complete -c %s -n %s -l %s -d %s\n", name, quote(when), long, quote(firstSentence(flag.text)))
		}
	}
	return script.String()
}
