package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"text/tabwriter"
	"time"
)

// schedule injects faults in rounds. Within one they overlap; after it the fleet must settle.
type schedule struct {
	*fleet
	out    io.Writer
	random *rand.Rand

	// deck has each kind that may overlap as often as its weight says.
	deck, long, alone []kind
	running           sync.WaitGroup

	mu                 sync.Mutex
	busy               map[string]bool // targets
	counts, longCounts map[string]int  // by kind
}

func newSchedule(f *fleet, out io.Writer) *schedule {
	s := &schedule{fleet: f, out: out, random: rand.New(rand.NewPCG(f.Seed, 0)),
		busy: map[string]bool{}, counts: map[string]int{}, longCounts: map[string]int{}}
	for _, k := range kinds {
		if f.Only != "" && f.Only != k.name {
			continue
		}
		if s.deck = append(s.deck, slices.Repeat([]kind{k}, k.weight)...); k.weight == 0 {
			s.alone = append(s.alone, k)
		}
		if k.canBeLong {
			s.long = append(s.long, k)
		}
	}
	return s
}

func (s *schedule) run() error {
	began := time.Now()
	for round, done := 0, 0; done < s.Faults; round++ {
		size := min(s.Round, s.Faults-done)
		if len(s.deck) == 0 {
			size = 1
		}
		alone := s.alone[:min(len(s.alone), size)]
		s.overlap(round, size-len(alone))
		ended := time.Now()
		if err := s.settle(); err != nil {
			return err
		}
		settling := time.Since(ended)
		for _, k := range alone {
			s.start(k, s.draw(), false)
			if s.running.Wait(); s.ctx.Err() != nil {
				return s.ctx.Err()
			}
			if err := s.settle(); err != nil {
				return err
			}
		}
		done += size
		fmt.Fprintf(s.out, "%6s  %d faults, %d transactions; settled in %s\n",
			time.Since(began).Round(time.Second), done, s.committed(), settling.Round(100*time.Millisecond))
	}
	return nil
}

// overlap starts with up to two long faults, and then one of each kind, so that a short run has them all.
func (s *schedule) overlap(round, count int) {
	defer s.running.Wait()
	var opening []kind
	for i := range min(len(s.long), 2) {
		opening = append(opening, s.long[(2*round+i)%len(s.long)])
	}
	long := len(opening)
	for _, k := range slices.CompactFunc(slices.Clone(s.deck), func(a, b kind) bool { return a.name == b.name }) {
		if !slices.ContainsFunc(opening, func(other kind) bool { return other.name == k.name }) {
			opening = append(opening, k)
		}
	}
	for i := 0; i < count && s.ctx.Err() == nil; i++ {
		r := s.draw()
		k := pick(r, s.deck)
		if i < len(opening) {
			k = opening[i]
		}
		s.sleep(time.Duration(r.Int64N(2 * int64(s.Pace))))
		for !s.start(k, r, i < long) && s.sleep(10*time.Millisecond) {
			if i >= len(opening) {
				k = pick(r, s.deck)
			}
		}
	}
}

// draw gives a fault numbers of its own, so that one which finds its target busy changes no other.
func (s *schedule) draw() *rand.Rand { return rand.New(rand.NewPCG(s.random.Uint64(), 0)) }

// start injects a fault in the background, unless its target already has one.
func (s *schedule) start(k kind, r *rand.Rand, long bool) bool {
	length := time.Duration(r.Int64N(int64(s.Brief))).Round(time.Millisecond)
	if long {
		length = s.Long
	}
	fault := k.plan(s.fleet, r, length)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy[fault.target] {
		return false
	}
	s.busy[fault.target] = true
	name := fmt.Sprintf("%s of %s", k.name, fault.target)
	s.log.say("fault", fmt.Sprintf("%s, length %s %s", name, length, fault.detail))
	s.running.Go(func() {
		if err := fault.inject(); err != nil {
			s.fail(fmt.Errorf("%s: %w", name, err))
			return
		}
		s.log.say("fault", "over: "+name)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.busy, fault.target)
		if s.counts[k.name]++; long {
			s.longCounts[k.name]++
		}
	})
	return true
}

func (s *schedule) printCounts() {
	table := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\nKIND\tFAULTS\tLASTING %s\n", s.Long)
	total := 0
	for _, name := range kindNames() {
		fmt.Fprintf(table, "%s\t%d\t%d\n", name, s.counts[name], s.longCounts[name])
		total += s.counts[name]
	}
	_ = table.Flush()
	fmt.Fprintf(s.out, "%d faults; %d workers were rebuilt after a gap.\n", total, s.rebuilt)
}
