// Package fault classifies errors once: try again, restart the pipeline, or a person must act.
package fault

import (
	"errors"
	"fmt"

	"github.com/walpipe/walpipe/format"
)

// Exit statuses, the same in every program.
const (
	// ExitAct means that running again will fail again until a person acts.
	ExitAct = 1
	// ExitUsage means that the command line is wrong.
	ExitUsage = 64
	// ExitRestart means that nothing is lost and the pipeline should be started again.
	ExitRestart = 75
)

type classified struct {
	error
	hint   string
	status int
}

func (e *classified) Unwrap() error { return e.error }

// Fix marks err as needing a person, and says what to do.
func Fix(err error, hint string) error { return &classified{err, hint, ExitAct} }

// Fixf is Fix for a new error.
func Fixf(hint, message string, args ...any) error { return Fix(fmt.Errorf(message, args...), hint) }

// Usage marks err as a mistake on the command line.
func Usage(err error) error { return &classified{err, "--help lists the flags", ExitUsage} }

// Restart marks err as cured by starting the pipeline again.
func Restart(err error) error { return RestartAfter(err, "nothing is lost; start the pipeline again") }

// RestartAfter marks err as one that passes by itself, and says how to hasten that.
func RestartAfter(err error, hint string) error { return &classified{err, hint, ExitRestart} }

// Classify returns the exit status for err and the way out, if one is known.
func Classify(err error) (status int, hint string) {
	if known, ok := errors.AsType[*classified](err); ok {
		return known.status, known.hint
	}
	if _, ok := errors.AsType[*format.GapError](err); ok {
		return ExitAct, "the changes between are in a missing file, an expired message or a dropped slot; " +
			"replay them first, or rebuild the sink from a new snapshot (docs/runbook.md, Gap)"
	}
	if _, ok := errors.AsType[*format.ForkError](err); ok {
		return ExitAct, "the origin went back in time, by a failover or a restore, and the sink has rows that it lost; " +
			"save those, then rebuild the sink from a new snapshot (docs/runbook.md, Fork)"
	}
	return ExitAct, ""
}

// IsClassified reports whether somebody has already decided what err means.
func IsClassified(err error) bool {
	_, ok := errors.AsType[*classified](err)
	return ok
}
