package pipe

import (
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/walpipe/walpipe/format"
)

// alphabet has a line for each letter: B and C at one position, b and c at another, a row, a message
// in a transaction, one that stands alone, and the three events.
var alphabet = map[byte]format.Line{
	'B': {Action: format.Begin, Stamp: format.Stamp{Origin: "o", Position: 1}},
	'C': {Action: format.Commit, Stamp: format.Stamp{Position: 1}},
	'b': {Action: format.Begin, Stamp: format.Stamp{Origin: "o", Position: 2}},
	'c': {Action: format.Commit, Stamp: format.Stamp{Position: 2}},
	'I': {Action: format.Insert},
	'm': {Action: format.Message},
	'M': {Action: format.Message, Stamp: format.Stamp{Origin: "o", Position: 3}},
	'(': {Action: format.Message, Control: &format.Control{Event: format.Open}},
	'!': {Action: format.Message, Control: &format.Control{Event: format.Abort}},
	')': {Action: format.Message, Control: &format.Control{Event: format.Close}},
}

// transcript is a Collector that spells each committed transaction in those letters.
type transcript struct {
	t         *testing.T
	open      bool
	letters   []byte
	committed []string
}

func (c *transcript) move(from, to bool) {
	if c.open != from {
		c.t.Fatalf("a call out of turn, after %q and %q", c.committed, c.letters)
	}
	c.open = to
}

func (c *transcript) Begin(*format.Line, Place) error {
	c.move(false, true)
	c.letters = nil
	return nil
}

func (c *transcript) Add(line *format.Line, _ Place) error {
	c.move(true, true)
	c.letters = append(c.letters, line.Raw...)
	return nil
}

func (c *transcript) Abort() { c.move(true, false) }

func (c *transcript) Commit() {
	c.move(true, false)
	c.committed = append(c.committed, string(c.letters))
}

var (
	// unit is what may come next: a transaction, loose rows that no C line follows, or something to pass over.
	unit = regexp.MustCompile(`^(?:(B[Im]*C|b[Im]*c|[mM]|I+)|[Bb][Im]*[(!]|[(!)])`)
	tail = regexp.MustCompile(`^I+[Cc]`)
)

func FuzzFramerFollowsTheGrammar(f *testing.F) {
	for _, seed := range []string{"(BImCbcIIMmI)", "BI(bIc", "BI!BIC", "BIc", "IIC", "BIb", "BI)", "BMC", "IBI"} {
		f.Add(seed)
	}
	defer slog.SetLogLoggerLevel(slog.SetLogLoggerLevel(slog.LevelWarn))
	f.Fuzz(func(t *testing.T, input string) {
		letters := []byte(input)
		for i, letter := range letters {
			if _, known := alphabet[letter]; !known {
				letters[i] = "BCbcImM(!)"[letter%10]
			}
		}
		var want []string
		rest := string(letters)
		for match := unit.FindStringSubmatch(rest); match != nil && !tail.MatchString(rest); match = unit.FindStringSubmatch(rest) {
			want, rest = append(want, strings.Fields(match[1])...), rest[len(match[0]):]
		}

		got := &transcript{t: t}
		framer := Framer{Collector: got}
		var err error
		for i := 0; i < len(letters) && err == nil; i++ {
			line := alphabet[letters[i]]
			line.Raw = letters[i : i+1]
			err = framer.Accept(&line, Place{"input", i + 1})
		}
		refused := framer.End() != nil || err != nil
		if !slices.Equal(got.committed, want) || refused != (rest != "") || got.open {
			t.Fatalf("%s: committed %q, refused %t; want %q, with %q left", letters, got.committed, refused, want, rest)
		}
	})
}
