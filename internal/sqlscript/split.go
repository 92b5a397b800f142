// Package sqlscript splits a migration into statements, and runs one under the settings that its author expects.
package sqlscript

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Statement is a part of a script.
type Statement struct {
	From, To int
	Line     int
	// Words are its keywords and unquoted names, in upper case.
	Words []string
}

// Is reports whether the statement starts with one of the words.
func (s Statement) Is(first ...string) bool {
	return len(s.Words) > 0 && slices.Contains(first, s.Words[0])
}

// Has reports whether the statement has one of the words.
func (s Statement) Has(words ...string) bool {
	return slices.ContainsFunc(s.Words, func(word string) bool { return slices.Contains(words, word) })
}

var (
	// token is the next piece of SQL, or the opening of a comment or of dollar quotes, whose end no expression can find.
	token = regexp.MustCompile(`(?s)^(?:\s+|--[^\n\r]*|/\*|[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|` +
		`\$(?:[A-Za-z_[:^ascii:]][\w[:^ascii:]]*)?\$|[A-Za-z_[:^ascii:]][\w$[:^ascii:]]*|.)`)
	commentMark = regexp.MustCompile(`/\*|\*/`)
)

// Split finds the semicolons that end statements, as psql does.
func Split(script string) (statements []Statement, err error) {
	var current Statement
	line, parentheses, blocks := 1, 0, 0
	for at := 0; at < len(script); {
		text, closed := nextToken(script[at:])
		switch first := text[0]; {
		case !closed || text == "'" || text == `"`:
			return nil, fmt.Errorf("line %d: a quote or comment is not closed", line)
		case text == `\`:
			return nil, fmt.Errorf("line %d: psql's backslash commands are not SQL", line)
		case strings.TrimSpace(text) == "" || strings.HasPrefix(text, "--") || strings.HasPrefix(text, "/*"):
		case text == ";" && parentheses+blocks == 0:
			if current.Line != 0 {
				statements = append(statements, current)
			}
			current = Statement{}
		default:
			if current.To = at + len(text); current.Line == 0 {
				current.From, current.Line = at, line
			}
			if lower := first | 0x20; 'a' <= lower && lower <= 'z' && !strings.HasSuffix(text, "'") {
				current.Words = append(current.Words, strings.ToUpper(text))
				blocks += blockChange(current, blocks)
			}
			parentheses = max(parentheses+map[string]int{"(": 1, ")": -1}[text], 0)
		}
		at, line = at+len(text), line+strings.Count(text, "\n")
	}
	if current.Line != 0 {
		statements = append(statements, current)
	}
	return statements, nil
}

func nextToken(rest string) (text string, closed bool) {
	switch text = token.FindString(rest); {
	case text == "/*":
		for end, depth := 2, 1; ; {
			mark := commentMark.FindStringIndex(rest[end:])
			if mark == nil {
				return text, false
			}
			if depth++; rest[end+mark[0]] == '*' {
				depth -= 2
			}
			if end += mark[1]; depth == 0 {
				return rest[:end], true
			}
		}
	case len(text) > 1 && text[0] == '$':
		body, _, closed := strings.Cut(rest[len(text):], text)
		return rest[:min(len(body)+2*len(text), len(rest))], closed
	}
	return text, true
}

// blockChange follows BEGIN ATOMIC … END in a function's body, where semicolons end nothing.
func blockChange(s Statement, depth int) int {
	switch last := s.Words[len(s.Words)-1]; {
	case last == "ATOMIC" && s.Is("CREATE") && s.Words[len(s.Words)-2] == "BEGIN", last == "CASE" && depth > 0:
		return 1
	case last == "END" && depth > 0:
		return -1
	}
	return 0
}
