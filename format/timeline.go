package format

import (
	"fmt"
	"math"
	"regexp"
	"strings"
)

// Timeline is a server's line of descent: timeline numbers, with the LSN of each
// switch between them. "1 0/3000000 2" left timeline 1 for 2 at 0/3000000.
// The empty Timeline is that of a server that was never promoted.
type Timeline string

func (t Timeline) String() string {
	if t == "" {
		return "1"
	}
	return string(t)
}

var timelineText = regexp.MustCompile(`^\d{1,10}( [[:xdigit:]]{1,8}/[[:xdigit:]]{1,8} \d{1,10})*$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Timeline) UnmarshalText(text []byte) error {
	if !timelineText.Match(text) {
		return fmt.Errorf(`%.40q is not a timeline such as "1 0/3000000 2"`, text)
	}
	*t = Timeline(text)
	return nil
}

// SharedWith returns the position up to which two timelines have the same history.
func (t Timeline) SharedWith(other Timeline) LSN {
	if t == other {
		return math.MaxUint64
	}
	ours, theirs := strings.Split(t.String(), " "), strings.Split(other.String(), " ")
	var shared LSN
	for i := 0; i < min(len(ours), len(theirs)) && ours[i] == theirs[i]; i += 2 {
		ourEnd, theirEnd := timelineEnd(ours, i), timelineEnd(theirs, i)
		shared = min(ourEnd, theirEnd)
		if ourEnd != theirEnd {
			break
		}
	}
	return shared
}

func timelineEnd(steps []string, i int) LSN {
	if i+1 == len(steps) {
		return math.MaxUint64
	}
	end, _ := ParseLSN(steps[i+1]) // a malformed switch shares nothing
	return end
}
