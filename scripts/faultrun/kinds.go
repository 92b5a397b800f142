package main

import (
	"math/rand/v2"
	"time"
)

// kind is one way to hurt the fleet.
type kind struct {
	name string
	// weight is its share of the faults that overlap. A kind without one ends each round, alone, since nodes are rebuilt after it.
	weight int
	// canBeLong kinds take turns to start a round with a fault that lasts for --long.
	canBeLong bool
	plan      func(f *fleet, r *rand.Rand, length time.Duration) injection
}

// injection is one fault, with all its choices made.
type injection struct {
	// target can have only one fault at a time.
	target, detail string
	// inject returns once the fault is over.
	inject func() error
}

var kinds = []kind{
	{name: "kill", weight: 34, plan: (*fleet).killStage},
	{name: "sigstop", weight: 10, canBeLong: true, plan: (*fleet).freezeStage},
	{name: "second-copy", weight: 7, plan: (*fleet).runSecondCopy},
	{name: "disk-full", weight: 3, plan: (*fleet).fillDisk},
	{name: "postgres-fast", weight: 4, plan: restartPostgres("fast")},
	{name: "postgres-immediate", weight: 4, plan: restartPostgres("immediate")},
	{name: "broker-restart", weight: 4, plan: (*fleet).restartBroker},
	{name: "broker-rollback", weight: 5, canBeLong: true, plan: (*fleet).rollBrokerBack},
	{name: "link-cut", weight: 12, plan: (*fleet).cutLink},
	{name: "link-black-hole", weight: 9, canBeLong: true, plan: (*fleet).blackHoleLink},
	{name: "link-slow", weight: 8, plan: (*fleet).slowLink},
	{name: "broker-delete", plan: (*fleet).deleteBrokerStore},
	{name: "slot-invalidate", plan: (*fleet).invalidateSlots},
}

func kindNames() (names []string) {
	for _, k := range kinds {
		names = append(names, k.name)
	}
	return names
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }
