// Package capture turns a database's changes into lines.
package capture

import (
	"errors"
	"slices"
	"time"

	"github.com/walpipe/walpipe/format"
	"github.com/walpipe/walpipe/internal/pipe"
	"github.com/walpipe/walpipe/internal/publication"
)

// Config is pgcapture's command line.
type Config struct {
	Source      string `placeholder:"DSN" help:"Database to read, as a URL or keyword string. libpq's variables and password file fill in the rest."`
	Slot        string `placeholder:"NAME" help:"Replication slot to create or resume. Without it, only new changes show and nothing is left behind."`
	Publication string `placeholder:"NAME" help:"Use this publication as it is, and make none."`
	publication.Flags
	Snapshot    bool          `help:"Write the existing rows first, unless the sink already has them."`
	Until       Until         `placeholder:"now|LSN" help:"End once everything before this point is written."`
	Include     []string      `enum:"xids,timestamp,lsn,pk" placeholder:"xids,timestamp,lsn,pk" help:"Add these fields to row lines."`
	BareNumbers bool          `help:"Write every finite number as bare digits, even if a float64 would change it."`
	Ack         pipe.Ack      `enum:"auto,write" default:"auto" help:"What advances the slot: auto is a walpipe sink's word or a file's fsync; write is the write itself."`
	Pipe        pipe.Flags    `embed:""`
	Heartbeat   time.Duration `default:"10s" help:"How often a quiet source sends an empty transaction, so that its slot advances."`
	CatchUp     string        `enum:"auto,always,never" default:"auto" help:"When to read a backlog through SQL, which is faster: auto, always or never."`
	CatchUpMiB  uint16        `name:"catch-up-mib" default:"256" help:"Most WAL in one such step, in MiB. It bounds the server's temporary file."`
}

// Until is where to stop. The zero Until never stops.
type Until struct {
	Now bool
	LSN format.LSN
}

// UnmarshalText reads "now" or an LSN.
func (u *Until) UnmarshalText(text []byte) error {
	if u.Now = string(text) == "now"; u.Now {
		return nil
	}
	err := u.LSN.UnmarshalText(text)
	u.LSN = max(u.LSN, 1)
	return err
}

func (c *Config) includes(field string) bool { return slices.Contains(c.Include, field) }

// Validate is called by the flag parser.
func (c *Config) Validate() error {
	switch {
	case c.Publication != "" && (len(c.Table)+len(c.Exclude) > 0 || c.Filters != "" || c.Keyless != ""):
		return errors.New("--publication is used as it is, so it cannot go with --table, --exclude, --filters or --keyless")
	case c.Heartbeat <= 0 || c.CatchUpMiB == 0:
		return errors.New("--heartbeat and --catch-up-mib must be more than 0")
	case c.Slot != "":
		return publication.CheckSlotName(c.Slot)
	}
	return nil
}
