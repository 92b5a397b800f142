package main

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// impair applies damage to a link, which it heals afterwards.
func (f *fleet) impair(r *rand.Rand, detail string, damage func(link)) injection {
	l := pick(r, f.links)
	return injection{target: l.name, detail: detail, inject: func() error {
		damage(l)
		l.Heal()
		return nil
	}}
}

func (f *fleet) cutLink(r *rand.Rand, length time.Duration) injection {
	return f.impair(r, "", func(l link) {
		l.Cut()
		f.sleep(length / 2)
	})
}

func (f *fleet) blackHoleLink(r *rand.Rand, length time.Duration) injection {
	lossy := r.IntN(2) == 0
	return f.impair(r, fmt.Sprint("ends in a cut: ", lossy), func(l link) {
		l.BlackHole()
		if f.sleep(length); lossy {
			l.Cut()
		}
	})
}

func (f *fleet) slowLink(r *rand.Rand, length time.Duration) injection {
	latency, rate := time.Duration(10+r.IntN(300))*time.Millisecond, (8+r.IntN(120))<<10
	return f.impair(r, fmt.Sprintf("%s, %d bytes a second", latency, rate), func(l link) {
		l.Slow(latency, rate)
		f.sleep(length)
	})
}
