package local

import (
	"testing"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// placed counts the copies of these keys in each place.
func placed(s *Cache[int, string], from, to int) map[uint32]int {
	settle(s.tier)
	counts := map[uint32]int{}
	for key := from; key < to; key++ {
		if c := s.tier.index.find(markOf(key)); c != nil {
			counts[c.place()]++
		}
	}
	return counts
}

func TestCopiesWithHitsTakeTheReserveFromIdleOnes(t *testing.T) {
	oneCore(t)
	s := newCache(t, 4<<20) // about 1,600 copies
	const all, hot, scan = 1400, 400, 300
	hits(s, 0, all)
	for round := range 20 {
		hits(s, 0, hot)
		hits(s, 10_000+round*scan, 10_000+(round+1)*scan)
	}
	if got := placed(s, 0, hot); got[inReserve] < hot*9/10 {
		t.Errorf("%d of %d hot keys are in the reserve", got[inReserve], hot)
	}
}

func TestRistrettoHoldsHalfOfTheCopies(t *testing.T) {
	oneCore(t)
	s := newCache(t, 4<<20)
	for _, keys := range []int{500, 1000, 2000, 2000, 2000, 2000, 2000} {
		hits(s, 0, keys)
		got := placed(s, 0, keys)
		if all := got[inWindow] + got[inReserve] + got[inStore]; got[inStore] < all*45/100 || got[inReserve] == 0 {
			t.Errorf("of %d copies, ristretto has %d and the reserve %d", all, got[inStore], got[inReserve])
		}
	}
}

func TestIdleSmallCopiesGiveWayToLargeOnes(t *testing.T) {
	oneCore(t)
	for _, size := range []int64{20_000, 100_000, 200_000} { // the last is too large for the reserve
		s := newCache(t, 8<<20)
		for key := range 14_000 {
			readSized(s, key, 300)
		}
		keys, hit := int(6_000_000/size), 0
		for range 100 {
			settle(s.tier)
			hit = 0
			for key := range keys {
				if readSized(s, -1-key, size) {
					hit++
				}
			}
		}
		if hit < keys*9/10 {
			t.Errorf("%d of %d values of %d bytes hit, though all fit", hit, keys, size)
		}
	}
}

func TestTheReserveMakesWayForAHugeCopy(t *testing.T) {
	oneCore(t)
	s := newCache(t, 4<<20)
	hits(s, 0, 1500)
	huge := item(s, -1, "")
	huge.Bytes = 5 << 19
	for range 5000 { // each offer counts as a read of its key, until that outweighs the others
		if s.Put(huge); placed(s, -1, 0)[inStore] == 1 {
			return
		}
	}
	t.Error("it was never kept")
}

func TestAnIdleCopyLeavesAReserveThatHasRoom(t *testing.T) {
	s := newCache(t, 4<<20)
	hits(s, 0, 300)
	s.tier.mu.Lock()
	defer s.tier.mu.Unlock()
	if s.tier.reserved == 0 || s.tier.reserveExcess() >= 0 {
		t.Fatalf("the reserve has %d bytes, %d above its share", s.tier.reserved, s.tier.reserveExcess())
	}
	for range 300 * len(s.tier.table.Load().buckets) / patrolBuckets { // a tenth of them go at each pass
		s.tier.patrol(mono.Now())
	}
	if s.tier.reserved != 0 {
		t.Errorf("%d idle bytes are left, which ristretto cannot evict", s.tier.reserved)
	}
}
