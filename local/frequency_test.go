//go:build !race

package local

// Ristretto gathers reads in a sync.Pool, which under the race detector drops them before they are counted.

import (
	"math/rand/v2"
	"testing"
)

func TestHotKeysOutlastAScan(t *testing.T) {
	oneCore(t)
	s := newShelf(t, 4<<20) // about 1,500 copies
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

func TestTheWindowFollowsTheTraffic(t *testing.T) {
	oneCore(t)
	s, random := newShelf(t, 2<<20), rand.New(rand.NewPCG(1, 2)) // about 700 copies
	share := func() float64 {
		s.tier.mu.Lock()
		defer s.tier.mu.Unlock()
		return float64(s.tier.window.room) / float64(s.tier.room)
	}
	for key := 1000; key < 6000; key++ { // each is read twice, beside a steady set that would fill the store
		read(s, key)
		read(s, key-random.IntN(150))
		read(s, random.IntN(700))
		read(s, random.IntN(700))
	}
	recent := share()
	zipf := rand.NewZipf(random, 1.01, 50, 3000)
	for range 60_000 {
		read(s, int(zipf.Uint64()))
	}
	if frequent := share(); recent < 0.2 || frequent > recent/2 {
		t.Errorf("the window has %.2f of the room for recent keys, and then %.2f for frequent ones", recent, frequent)
	}
}
