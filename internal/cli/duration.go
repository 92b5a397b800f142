package cli

import (
	"math"
	"strings"
	"time"
)

// Duration is a time.Duration that may also be given in days, such as 14d.
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	spelling, unit := string(text), time.Duration(1)
	if days, ok := strings.CutSuffix(spelling, "d"); ok {
		spelling, unit = days+"h", 24
	}
	parsed, err := time.ParseDuration(spelling)
	*d = Duration(min(parsed, math.MaxInt64/unit) * unit)
	return err
}
