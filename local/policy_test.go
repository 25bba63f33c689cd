package local

import (
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// settle waits for ristretto, and for a new store if one is due.
func settle(t *Tier) {
	for misfits := true; misfits; runtime.Gosched() {
		t.mu.Lock()
		for range 2 { // a small copy may have been offered again
			t.store.cache.Wait()
			t.releaseDepartures()
		}
		if misfits = t.storeMisfits(); misfits {
			t.askForStore()
		}
		misfits = misfits || t.moving
		t.mu.Unlock()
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
		s.tier.divide(0)
		bytes := s.tier.window.room * int64(tenths) / 10
		s.tier.mu.Unlock()
		readSized(s, -1-tenths, bytes)
		if settle(s.tier); !has(s, -1-tenths) {
			t.Errorf("a copy of %d tenths of the window was turned away before its second read", tenths)
		}
	}
}

func TestACopyThatReplacesABufferedOneIsKept(t *testing.T) {
	s := newCache(t, 64<<20)
	s.tier.mu.Lock()
	s.tier.window.room = 0 // so that each goes straight to ristretto
	s.tier.mu.Unlock()
	for key := range 5000 {
		for range 1 + key%4 { // varies how far ristretto has got
			s.Put(item(s, key, "value"))
		}
		if settle(s.tier); !has(s, key) {
			t.Fatalf("key %d is gone", key)
		}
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
	s.tier.sweep(0, mono.Now().Add(90*time.Minute))
	for key := range 10_000 {
		if has(s, key) != (key%2 == 1) {
			t.Fatalf("key %d was misjudged", key)
		}
		s.tier.Drop(markOf(key))
	}
	if s.tier.sweep(0, mono.Now()); s.tier.Bytes() != empty || len(s.tier.table.Load().buckets) != minBuckets {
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
	var bytes, reserved int64
	placed := map[uint32]int{}
	for i := range s.tier.index {
		shard := s.tier.index.lock(Mark(i) << 58)
		for c := range shard.each {
			if copies, bytes = copies+1, bytes+int64(c.cost); s.tier.table.Load().find(c.hash) != c {
				t.Error("a copy is in the index, and not in the table")
			}
			if placed[c.place()]++; c.place() == inReserve {
				reserved += int64(c.cost)
			}
		}
		shard.mu.Unlock()
	}
	s.tier.store.cache.IterValues(func(*header) bool { stored++; return false })
	tier := s.tier
	found := [...]int64{int64(copies), bytes + entryBytes*int64(stored), int64(stored), int64(placed[inStore]), int64(placed[inWindow]), reserved}
	books := [...]int64{int64(tier.copies), tier.bytes.Load(), int64(tier.store.slots.used), int64(stored), int64(tier.window.copies), tier.reserved}
	if found != books {
		t.Errorf("found %v; the books say %v", found, books)
	}
	s.tier.mu.Unlock()
	workers.Go(s.tier.Close)
	hits(s, 0, 1000)
	if workers.Wait(); s.Put(item(s, 1, "v")) || has(s, 1) {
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
