package local

import (
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// settle waits for ristretto, and for a new store if one is due.
func settle(t *Tier) {
	for misfits := true; misfits; runtime.Gosched() {
		t.mu.Lock()
		for busy := true; busy; { // a copy that returns to the window may push others into the store
			t.store.cache.Wait()
			t.store.mu.Lock()
			busy = len(t.store.gone) > 0
			t.store.mu.Unlock()
			t.settleEvictions(mono.Now())
		}
		misfits = t.storeMisfits()
		if misfits {
			t.askForStore()
		}
		misfits = misfits || t.moving
		t.unlock()
	}
}

// read is what a cache does under AdmitAll, with values that are charged 2 KB. It reports a hit.
func read(s *Cache[int, string], key int) bool { return readSized(s, key, 2000) }

func readSized(s *Cache[int, string], key int, bytes int64) bool {
	if has(s, key) {
		return true
	}
	missed := item(s, key, "")
	missed.Bytes = bytes
	s.Put(missed)
	runtime.Gosched() // for the trip to Redis, during which ristretto counts
	return false
}

// oneCore has ristretto's goroutines run whenever read yields, however busy the machine is.
func oneCore(t *testing.T) {
	was := runtime.GOMAXPROCS(1)
	t.Cleanup(func() { runtime.GOMAXPROCS(was) })
}

func hits(s *Cache[int, string], from, to int) (n int) {
	for key := from; key < to; key++ {
		if read(s, key) {
			n++
		}
	}
	return n
}

func TestANewKeyHitsInATierFullOfHotOnes(t *testing.T) {
	oneCore(t)
	s := newCache(t, 4<<20)
	for range 8 {
		hits(s, 0, 2000)
	}
	for key := 10_000; key < 10_100; key++ {
		read(s, key)
		read(s, -key)
		if settle(s.tier); !has(s, key) {
			t.Fatalf("key %d was turned away before its second read", key)
		}
	}
}

func TestACopyThatFitsTheWindowOutlastsItsOwnArrival(t *testing.T) {
	oneCore(t)
	s := newCache(t, 8<<20)
	for range 5 {
		hits(s, 0, 5000)
	}
	for tenths := range 10 {
		hits(s, 10_000+300*tenths, 10_300+300*tenths)
		s.tier.mu.Lock()
		bytes := s.tier.windowRoom() * int64(tenths) / 10
		s.tier.mu.Unlock()
		readSized(s, -1-tenths, bytes)
		if settle(s.tier); !has(s, -1-tenths) {
			t.Errorf("a copy of %d tenths of the window was turned away before its second read", tenths)
		}
	}
}

func TestACopyThatReplacesABufferedOneIsKept(t *testing.T) {
	s := newCache(t, 64<<20)
	for key := range 5000 {
		for range 1 + key%4 { // varies how far ristretto has got
			large := item(s, key, "value")
			large.Bytes = 20 << 20 // so that each goes straight to ristretto
			s.Put(large)
		}
		if settle(s.tier); !has(s, key) {
			t.Fatalf("key %d is gone", key)
		}
		s.tier.Drop(markOf(key))
		s.tier.Sweep(mono.Now())
	}
}

func TestASweepReleasesWhatHasEnded(t *testing.T) {
	s := newCache(t, 8<<20)
	empty := s.tier.Bytes()
	for key := range 10_000 {
		kept := item(s, key, "value")
		kept.Expires = kept.Expires.Add(time.Duration(key%2) * time.Hour)
		s.Put(kept)
	}
	s.tier.Sweep(mono.Now().Add(90 * time.Minute))
	for key := range 10_000 {
		if has(s, key) != (key%2 == 1) {
			t.Fatalf("key %d was misjudged", key)
		}
		s.tier.Drop(markOf(key))
	}
	if s.tier.Sweep(mono.Now()); s.tier.Bytes() != empty || len(s.tier.table.Load().buckets) != minBuckets {
		t.Errorf("%d bytes and %d buckets are left", s.tier.Bytes()-empty, len(s.tier.table.Load().buckets))
	}
}

func TestAHitAllocatesNothingInAFullTier(t *testing.T) {
	oneCore(t)
	s := newCache(t, 2<<20)
	hits(s, 0, 3000)
	settle(s.tier)
	var found int
	all := func() {
		for key := range 3000 {
			if c := get(s, key, ""); c != nil {
				s.Note(c, 1)
				found++
			}
		}
	}
	if n := testing.AllocsPerRun(10, all); n != 0 || found == 0 {
		t.Errorf("%d hits allocated %v times", found, n)
	}
}

// Sizes swing, so the table is resized and the store replaced under the readers, the writers and Close.
func TestNoDroppedCopyIsServedWhileTheTierChanges(t *testing.T) {
	s := newCache(t, 2<<20)
	var workers sync.WaitGroup
	for worker := range 4 {
		workers.Go(func() {
			for n := range 12_000 {
				key, value := n%3000*4+worker, strings.Repeat("x", 1+n/3000%2*5000)
				s.Put(item(s, key, value))
				if n%3 == 0 {
					if s.tier.Drop(markOf(key)); has(s, key) {
						t.Errorf("key %d outlived its drop", key)
					}
				}
			}
		})
	}
	workers.Wait()
	settle(s.tier)
	s.tier.mu.Lock()
	var copies, stored int
	var bytes int64
	placed := map[uint32]int{}
	for i := range s.tier.index {
		shard := s.tier.index.lock(keys.Mark(i) << 58)
		for _, c := range shard.chains {
			for ; c != nil; c = c.next {
				copies, bytes = copies+1, bytes+int64(c.cost)
				placed[c.place()]++
				if s.tier.table.Load().find(c.hash) != c {
					t.Error("a copy is in the index, and not in the table")
				}
			}
		}
		shard.mu.Unlock()
	}
	s.tier.store.cache.IterValues(func(*header) bool { stored++; return false })
	tier := s.tier
	found := [...]int64{int64(copies), bytes + entryBytes*int64(stored), int64(stored), int64(placed[inStore]), int64(placed[inWindow])}
	books := [...]int64{int64(tier.copies), tier.used(), int64(tier.store.copies), int64(stored), int64(tier.window.copies)}
	if found != books {
		t.Errorf("found %v; the books say %v", found, books)
	}
	s.tier.mu.Unlock()
	workers.Go(s.tier.Close)
	hits(s, 0, 1000)
	workers.Wait()
	s.tier.Sweep(mono.Now())
	if s.Put(item(s, 1, "v")) || has(s, 1) {
		t.Error("a closed tier keeps a copy")
	}
}

func TestTheTableFindsJustWhatItHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var tier Tier
		tier.table.Store(newTable(0))
		held := map[uint64]*header{}
		// Three homes, the last bucket among them, and few tags.
		hashOf := func(n int) uint64 { return uint64(n%2)<<57 | uint64(n)<<32 | []uint64{0, 1 << 31, 1<<32 - 1}[n%3] }
		for _, n := range rapid.SliceOfN(rapid.IntRange(-20, 200), 100, 400).Draw(t, "steps") {
			tb := tier.table.Load()
			if c := held[hashOf(max(n, 0))]; n < 0 {
				tb.takeOver(3)
			} else if c != nil {
				tb.remove(c)
				delete(held, c.hash)
			} else {
				held[hashOf(n)] = &header{hash: hashOf(n)}
				tb.add(held[hashOf(n)])
			}
			tier.copies = len(held)
			tier.resize()
		}
		for n := range 201 {
			if got := tier.table.Load().find(hashOf(n)); got != held[hashOf(n)] {
				t.Fatalf("%d: got %p, want %p", n, got, held[hashOf(n)])
			}
		}
	})
}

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

func TestIdleSmallCopiesGiveWayToLargeOnes(t *testing.T) {
	oneCore(t)
	for _, size := range []int64{20_000, 100_000, 200_000} {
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

func TestAFullTierMakesWayForAHugeCopy(t *testing.T) {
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

func TestAFullTierStoresAKeyOnlyOnItsSecondVisit(t *testing.T) {
	oneCore(t)
	s := newCache(t, 4<<20) // about 1,500 copies
	const first, keys, window = 10_000, 1000, 1000
	stored := func() int { return placed(s, first, first+keys)[inStore] }
	hits(s, 0, 3000)
	settle(s.tier)
	hits(s, first, first+keys+window)
	once := stored()
	hits(s, first, first+keys+window)
	if twice := stored(); once > keys/16 || twice < keys/3 {
		t.Errorf("of %d keys, %d were stored after one visit, and %d after two", keys, once, twice)
	}
}

func TestAStoredCopyWithHitsOutlastsKeysThatRistrettoHasCountedMore(t *testing.T) {
	oneCore(t)
	s := newCache(t, 4<<20) // about 1,500 copies
	const hot = 100
	hits(s, 0, 1400)
	if got := placed(s, 0, hot)[inStore]; got != hot {
		t.Fatalf("%d of the oldest %d copies are in the store", got, hot)
	}
	var lost int
	for key := 10_000; key < 13_000; key++ {
		read(s, key)
		read(s, key)
		lost += hot - hits(s, 0, hot)
	}
	if lost > hot/10 { // one may be evicted between leaving the window and its next hit
		t.Errorf("%d hot keys lost their copies %d times", hot, lost)
	}
}

func TestASweepReleasesTheCopiesOfADroppedGroup(t *testing.T) {
	s := newCache(t, 8<<20)
	empty := s.tier.Bytes()
	hits(s, 0, 2000)
	s.tier.Drop(group)
	s.tier.Sweep(mono.Now())
	if left := s.tier.Bytes() - empty; left != 0 {
		t.Errorf("%d bytes are left", left)
	}
}
