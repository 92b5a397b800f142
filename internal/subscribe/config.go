package subscribe

import (
	"errors"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/broker"
	"github.com/walpipe/walpipe/internal/pattern"
	"github.com/walpipe/walpipe/internal/pipe"
)

// Config is natssub's command line.
type Config struct {
	broker.Flags
	Stream string `required:"" placeholder:"NAME" help:"Stream to read. natssub waits for it to exist."`
	From   From   `placeholder:"start|now|LSN" help:"Where to start, unless the sink has a position (default start)."`
	Until  string `enum:",now" default:"" placeholder:"now" help:"End once all that the stream holds now is written."`
	Group  string `placeholder:"NAME" help:"Share the stream's partitions with the other readers of this name, or stand by for them. All must feed one database."`
	Alone  bool   `help:"The database takes no other stream of this origin, so wait for none at a migration."`
	pipe.LineLimit
	Tables pattern.Flags `embed:""`
	Pipe   pipe.Flags    `embed:""`
}

// Validate is called by the flag parser.
func (c *Config) Validate() error {
	if c.Group == "" {
		return nil
	}
	if c.Until != "" {
		return errors.New("--group is for readers that go on, so it cannot go with --until")
	}
	return broker.CheckName("group", c.Group)
}

// From is where a reader without a position starts. The zero From is the oldest message.
type From struct {
	Now bool
	LSN format.LSN
	// Origin, if set, is the only one that LSN is meant for. The others then start now.
	Origin string
}

// UnmarshalText reads "start", "now" or an LSN.
func (f *From) UnmarshalText(text []byte) error {
	if f.Now = string(text) == "now"; f.Now || string(text) == "start" {
		return nil
	}
	return f.LSN.UnmarshalText(text)
}
