package broker

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/fault"
)

// Subjects is the wildcard for all of a stream's subjects.
func Subjects(stream string) string { return "walpipe." + stream + ".>" }

// Subject is walpipe.STREAM.NAME.ID for the origin NAME@ID, and a token more for each part of a lane's name.
func Subject(stream, origin string) string {
	origin, lane := format.SplitOrigin(origin)
	tokens := strings.SplitN(origin, "@", 2)
	if lane != format.DefaultLane {
		tokens = append(tokens, strings.Split(lane, "/")...)
	}
	return join(stream, tokens...)
}

func join(stream string, tokens ...string) string {
	subject := "walpipe." + stream
	for _, token := range tokens {
		subject += "." + escape(token)
	}
	return subject
}

// escape makes any text one token of a subject, and different texts different tokens.
func escape(text string) string {
	var token []byte
	for _, c := range []byte(text) {
		if lower := c | 0x20; 'a' <= lower && lower <= 'z' || '0' <= c && c <= '9' || c == '_' || c == '-' {
			token = append(token, c)
		} else {
			token = fmt.Appendf(token, "%%%02X", c)
		}
	}
	return cmp.Or(string(token), "%")
}

var streamName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,200}$`)

// CheckStreamName refuses a name that is not one token of a subject.
func CheckStreamName(name string) error { return CheckName("stream", name) }

// CheckName is CheckStreamName for another kind of thing.
func CheckName(kind, name string) error {
	if !streamName.MatchString(name) {
		return fault.Usage(fmt.Errorf("%s name %.80q: use letters, digits, - and _", kind, name))
	}
	return nil
}
