//go:build !race

package local

// Ristretto gathers reads in a sync.Pool, which under the race detector drops them before they are counted.

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestHotKeysOutlastAScan(t *testing.T) {
	oneCore(t)
	s := newCache(t, 4<<20) // about 1,500 copies
	const hot, scan = 500, 2500
	for range 5 {
		hits(s, 0, hot) // nobody calls Note
	}
	var last int
	for round := 1; round <= 10; round++ {
		hits(s, round*scan, (round+1)*scan)
		last = hits(s, 0, hot)
	}
	if last < hot*9/10 {
		t.Errorf("%d of %d hot keys are left", last, hot)
	}
}

// hitShare reads n keys of Zipf, numbered from first, and returns the part that hit.
func hitShare(s *Cache[int, string], zipf *rand.Zipf, first, n int) float64 {
	var hit int
	for range n {
		if read(s, first+int(zipf.Uint64())) {
			hit++
		}
	}
	return float64(hit) / float64(n)
}

func TestTheTierNearsTheBestHitRatioBeforeAndAfterTheKeysChange(t *testing.T) {
	oneCore(t)
	const exponent, keys, reads = 1.01, 30_000, 30_000
	s, zipf := newCache(t, 3<<20), rand.NewZipf(rand.New(rand.NewPCG(1, 2)), exponent, 1, keys-1)
	hitShare(s, zipf, 0, 3*reads)
	steady := hitShare(s, zipf, 0, reads)
	hitShare(s, zipf, keys, reads)
	changed := hitShare(s, zipf, keys, reads)

	settle(s.tier)
	s.tier.mu.Lock()
	defer s.tier.mu.Unlock()
	var top, all float64 // the best is to hold the hottest keys, known beforehand
	for rank := 1; rank <= keys; rank++ {
		if all += math.Pow(float64(rank), -exponent); rank == s.tier.copies {
			top = all
		}
	}
	if best := top / all; steady < best-0.05 || changed < best-0.07 {
		t.Errorf("%.3f hit, and %.3f after the change; at best %.3f would", steady, changed, best)
	}
}

func TestALoopOverTooManyKeysHitsMostOfThoseThatFit(t *testing.T) {
	oneCore(t)
	s := newCache(t, 4<<20) // about 1,650 copies
	const keys = 2000
	var hit int
	for range 30 {
		hit = hits(s, 0, keys)
	}
	if hit < keys*58/100 { // those in the store; a loop never hits in the window
		t.Errorf("%d of %d keys hit", hit, keys)
	}
}

func TestAFewHugeValuesGiveWayToOthers(t *testing.T) {
	oneCore(t)
	const budget, size, reads = 16 << 20, 16 << 20 * 34 / 100, 4000 // two leave the tier far from full, and a third does not fit
	s := newCache(t, budget)
	for n := range reads {
		readSized(s, n%2, size)
		readSized(s, 100+n%3, size)
	}
	var hit int
	for n := range reads {
		if readSized(s, 1000+n%2, size) {
			hit++
		}
	}
	if hit < reads/4 {
		t.Errorf("%d of %d reads of the new keys hit", hit, reads)
	}
}
