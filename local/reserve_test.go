package local

import "testing"

// placed counts the copies of these keys in each place.
func placed(s *Shelf[int, string], from, to int) map[uint32]int {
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
	s := newShelf(t, 4<<20) // about 1,600 copies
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
	s := newShelf(t, 4<<20)
	for _, keys := range []int{500, 1000, 2000, 2000, 2000, 2000, 2000} {
		hits(s, 0, keys)
		got := placed(s, 0, keys)
		if all := got[inWindow] + got[inReserve] + got[inStore]; got[inStore] < all*45/100 || got[inReserve] == 0 {
			t.Errorf("of %d copies, ristretto has %d and the reserve %d", all, got[inStore], got[inReserve])
		}
	}
}

func TestTheReserveMakesWayForAHugeCopy(t *testing.T) {
	oneCore(t)
	s := newShelf(t, 4<<20)
	hits(s, 0, 1500)
	huge := item(s, -1, "")
	huge.Bytes, huge.HasBytes = 5<<19, true
	for range 5000 { // each offer counts as a read of its key, until that outweighs the others
		if s.Put(huge); placed(s, -1, 0)[inStore] == 1 {
			return
		}
	}
	t.Error("it was never kept")
}
