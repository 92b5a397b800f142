package verify

import (
	"fmt"
	"slices"
	"time"

	"github.com/walpipe/walpipe/internal/pattern"
)

// Integrity is one worker's result.
type Integrity struct {
	Run      string    `json:"run"`
	At       time.Time `json:"at"`
	Findings []Finding `json:"findings"`
}

// Finding is a range that is not the same as main's, or a table that could not be compared.
type Finding struct {
	Schema string `json:"schema"`
	Table  string `json:"table"`
	Number int    `json:"number"`
	Range  string `json:"range,omitzero"`
	// Unsettled means that the range holds writes that await a receipt, so it is expected to differ.
	Unsettled bool   `json:"unsettled,omitzero"`
	Error     string `json:"error,omitzero"`
	// Earlier means that a former run found it, and this one could not look.
	Earlier bool `json:"earlier,omitzero"`
}

func (f Finding) name() pattern.Name { return pattern.Name{Schema: f.Schema, Table: f.Table} }

func (f Finding) String() string {
	switch {
	case f.Error != "" && f.Table == "":
		return "could not be compared: " + f.Error
	case f.Error != "":
		return fmt.Sprintf("%s could not be compared: %s", f.name(), f.Error)
	case f.Earlier:
		return fmt.Sprintf("%s differed where %s, and has not been compared since", f.name(), f.Range)
	case f.Unsettled:
		return fmt.Sprintf("%s was not compared where %s: it has writes that await main's receipt", f.name(), f.Range)
	}
	return fmt.Sprintf("%s differs where %s", f.name(), f.Range)
}

// The verdicts of a run on one worker.
const (
	Matches = "matches"
	// Incomplete means that all matched but for ranges with writes on their way.
	Incomplete = "incomplete"
	Differs    = "differs"
	// Unverified means that there has been no run, or that main could not finish it.
	Unverified = "unverified"
)

// Verdict sums the findings up.
func (i Integrity) Verdict() string {
	switch {
	case slices.ContainsFunc(i.Findings, Finding.differs):
		return Differs
	case i.Run == "" || slices.ContainsFunc(i.Findings, func(f Finding) bool { return !f.Unsettled }):
		return Unverified
	case len(i.Findings) > 0:
		return Incomplete
	}
	return Matches
}

func (f Finding) differs() bool { return f.Table != "" && !f.Unsettled }
