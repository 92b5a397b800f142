package publication

import "github.com/walpipe/walpipe/internal/pattern"

// Flags are the command-line spelling of a Choice.
type Flags struct {
	pattern.Flags
	Filters string  `placeholder:"FILE" help:"Read table patterns from a pgcopydb filter file."`
	Keyless Keyless `enum:",full,inserts,skip" default:"" placeholder:"full|inserts|skip" help:"For tables without a replica identity: set it to FULL, capture only inserts, or skip them."`
}

// Choice parses the flags.
func (f Flags) Choice() (Choice, error) {
	filter, err := f.Filter()
	if err == nil && f.Filters != "" {
		err = filter.AddFile(f.Filters)
	}
	return Choice{Filter: filter, Keyless: f.Keyless}, err
}
