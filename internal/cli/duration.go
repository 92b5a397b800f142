package cli

import (
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// ParseDuration also takes days, such as 14d.
func ParseDuration(text string) (time.Duration, error) {
	unit := time.Duration(1)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		text, unit = days+"h", 24
	}
	parsed, err := time.ParseDuration(text)
	return min(parsed, math.MaxInt64/unit) * unit, err
}

// durationsTakeDays makes every flag of that type use ParseDuration.
var durationsTakeDays = kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(func(ctx *kong.DecodeContext, flag reflect.Value) error {
	var text string
	if err := ctx.Scan.PopValueInto("duration", &text); err != nil {
		return err
	}
	parsed, err := ParseDuration(text)
	flag.SetInt(int64(parsed))
	return err
}))
