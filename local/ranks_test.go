package local

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

func TestATallyIsNeverTooLowAndSeldomTooHigh(t *testing.T) {
	const copies, keys = 1000, 5000
	counts, random := newTally(tallyCounters*copies), rand.New(rand.NewPCG(1, 2))
	ranks := map[uint64]uint32{}
	for range keys {
		hash, rank := random.Uint64(), 1+random.Uint32N(topRank)
		counts.raise(hash, rank)
		ranks[hash] = rank
	}
	for range 2 {
		var high int
		for hash, rank := range ranks {
			if got := counts.rank(hash); got < rank {
				t.Fatalf("a rank of %d reads as %d", rank, got)
			} else if got > rank {
				high++
			}
			ranks[hash] /= 2
		}
		if high > keys/20 {
			t.Errorf("%d of %d ranks are too high", high, keys)
		}
		counts.halve()
	}
}

func TestARankOutlivesItsCopyAndIsHalvedOnce(t *testing.T) {
	r, first, next := ranks{tally: newTally(1024)}, &header{hash: golden}, &header{hash: golden}
	r.arrive(first)
	for range 7 {
		first.noteHit()
		r.update(first)
	}
	r.growOlder(1)
	r.update(first)
	r.leave(first)
	r.arrive(next)
	if rank, hit := r.update(next); rank != 8/2+1 || hit {
		t.Errorf("eight reads, a halving and one more give rank %d, and a hit: %v", rank, hit)
	}
}

func TestTheBarFindsTheLowestTenth(t *testing.T) {
	r, random := ranks{tally: newTally(1024)}, rand.New(rand.NewPCG(1, 2))
	for _, lowest := range []uint32{7, 2} {
		for range 10_000 {
			r.see(lowest + random.Uint32N(4))
		}
		if r.bar < float64(lowest)-0.5 || r.bar > float64(lowest)+0.5 || r.beatsAny(lowest) || !r.beatsAny(lowest+4) {
			t.Errorf("ranks start at %d, the bar is at %.2f, and the last were %x", lowest, r.bar, r.seen)
		}
	}
}

func TestAFullTierStoresAKeyOnlyOnItsSecondVisit(t *testing.T) {
	oneCore(t)
	s := newCache(t, 4<<20) // about 1,500 copies
	const first, keys, window = 10_000, 1000, 1000
	stored := func() int {
		got := placed(s, first, first+keys)
		return got[inStore] + got[inReserve]
	}
	hits(s, 0, 3000)
	settle(s.tier)
	hits(s, first, first+keys+window)
	once := stored()
	hits(s, first, first+keys+window)
	if twice := stored(); once > keys/16 || twice < keys/3 {
		t.Errorf("of %d keys, %d were stored after one visit, and %d after two", keys, once, twice)
	}
}

func TestKeptAtIsNeverLateAndWithinHalfOfTheWait(t *testing.T) {
	for wait := time.Microsecond; wait < time.Minute; wait += wait/3 + 1 {
		c := header{ticket: Ticket{At: mono.Time(time.Hour)}}
		c.noteKept(mono.Time(time.Hour + wait))
		got := c.keptAt().Sub(c.ticket.At)
		if got > wait || wait >= leastWait && got < min(wait/2, time.Second/4) {
			t.Errorf("a wait of %v is noted as %v", wait, got)
		}
	}
}
