package local

import (
	"math/rand/v2"
	"testing"
)

func TestADoorKnowsRecentKeysAndFewOthers(t *testing.T) {
	d, random := door{words: make([]uint64, 1024)}, rand.New(rand.NewPCG(1, 2))
	const keys = 100_000 // it fills many times
	var mistaken int
	for range keys {
		hash := random.Uint64()
		if d.knock(hash) {
			mistaken++
		}
		if !d.knock(hash) {
			t.Fatal("a key was forgotten at once")
		}
	}
	if mistaken > keys/20 {
		t.Errorf("%d of %d new keys passed for known", mistaken, keys)
	}
}

func TestAFullTierStoresAKeyOnlyOnItsSecondVisit(t *testing.T) {
	oneCore(t)
	s := newShelf(t, 4<<20) // about 1,500 copies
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
