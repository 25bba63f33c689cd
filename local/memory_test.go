package local

import (
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

const budget = 4 << 20

// overfill offers a cache so many times what it has room for.
func overfill(s *Cache[int, string], size, times int) {
	for key := range times * budget / (size + 300) {
		s.Put(item(s, size<<32+key, strings.Repeat("x", size)))
	}
}

func TestHeapStaysWithinTheBudget(t *testing.T) {
	for name, fill := range map[string]func(*Cache[int, string]){
		"tiny values":                  func(s *Cache[int, string]) { overfill(s, 8, 4) },
		"values of 5 KB":               func(s *Cache[int, string]) { overfill(s, 5000, 4) },
		"values of 200 KB":             func(s *Cache[int, string]) { overfill(s, 200_000, 4) },
		"tiny values, then large ones": func(s *Cache[int, string]) { overfill(s, 8, 2); overfill(s, 20_000, 10) },
		"large values, then tiny ones": func(s *Cache[int, string]) { overfill(s, 20_000, 2); overfill(s, 8, 4) },
		"one key, rewritten": func(s *Cache[int, string]) {
			overfill(s, 5000, 1)
			for range 500 {
				s.tier.Drop(markOf(0))
				s.Put(item(s, 0, strings.Repeat("x", budget/8)))
			}
		},
		"steady turnover": func(s *Cache[int, string]) {
			for key := range 60_000 { // a tick of the clock is a minute, and a copy lives 12
				kept, now := item(s, key, "value"), time.Duration(key/1000)*time.Minute
				kept.Expires = kept.Expires.Add(now + 12*time.Minute)
				if s.Put(kept); key%1000 == 0 {
					s.tier.Sweep(mono.Now().Add(time.Hour + now))
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			before := liveHeap()
			s := newCache(t, budget)
			fill(s)
			settle(s.tier)
			used := float64(liveHeap()-before) / budget
			if t.Logf("%.2f times the budget", used); used > 1.2 || used < 0.5 {
				t.Error("too far from 1")
			}
		})
	}
}

func TestACopyHasLittleOverhead(t *testing.T) {
	const keyAndValue = 8 + 16
	s := newCache(t, 12<<20) // the later copies overflow the window, and take more in ristretto
	before, key := liveHeap(), 0
	var sum, samples int64
	for copies := 20_000; copies < 40_000; copies += copies / 5 { // maps grow in steps, so the mean is over one doubling
		for ; key < copies; key++ {
			s.Put(item(s, key, ""))
		}
		settle(s.tier)
		overhead := (liveHeap()-before)/int64(copies) - keyAndValue
		t.Logf("%d bytes for each of %d", overhead, copies)
		sum, samples = sum+overhead, samples+1
	}
	if sum/samples > 250 {
		t.Errorf("%d bytes on average", sum/samples)
	}
}

func TestAnEmptyTierIsSmallWhateverItsBudget(t *testing.T) {
	before := liveHeap()
	s := newCache(t, 1<<40)
	if used, said := liveHeap()-before, s.tier.Bytes(); max(used, said) > 2<<20 {
		t.Errorf("it takes %d bytes, and says %d", used, said)
	}
}

func TestManyShelvesLeaveRoomForTheirCaches(t *testing.T) {
	s := newCache(t, budget)
	for range 100 {
		NewCache[int, string](s.tier, Trust{})
	}
	overfill(s, 5000, 2)
	if settle(s.tier); s.tier.Bytes() > budget-100*cacheBytes {
		t.Errorf("the tier takes %d bytes", s.tier.Bytes())
	}
}

func TestACopyHasLittleOverheadInAFullTier(t *testing.T) {
	const keyAndValue = 8 + 16
	var sum, samples int64
	for mib := int64(4); mib < 8; mib++ { // the mean is over one doubling
		before := liveHeap()
		s, zipf := newCache(t, mib<<20), rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1000, 500_000)
		for range 300_000 {
			if key := int(zipf.Uint64()); !has(s, key) {
				s.Put(item(s, key, ""))
			}
		}
		settle(s.tier)
		s.tier.mu.Lock()
		overhead := (liveHeap()-before-storeBytes-s.tier.ownBytes)/int64(s.tier.copies) - keyAndValue
		t.Logf("%d bytes for each of %d", overhead, s.tier.copies)
		s.tier.mu.Unlock()
		sum, samples = sum+overhead, samples+1
	}
	if sum/samples > 250 {
		t.Errorf("%d bytes on average", sum/samples)
	}
}

func TestALargeCopyThatIsRefusedIsLetGoAtOnce(t *testing.T) {
	oneCore(t)
	s := newCache(t, budget)
	for range 10 {
		hits(s, 0, 2000)
	}
	for n := range 30 {
		if readSized(s, -1-n%3, budget*2/5); s.tier.Bytes() > budget*5/4 {
			t.Fatalf("the tier takes %d bytes", s.tier.Bytes())
		}
	}
}

func TestCopiesThatReturnToTheWindowKeepTheTierNearItsBudget(t *testing.T) {
	oneCore(t)
	s := newCache(t, budget)
	for n := range 30 {
		hits(s, 0, 1550) // all fit, so whichever is evicted has had a hit
		hits(s, 0, 1550)
		settle(s.tier)
		s.tier.mu.Lock()
		s.tier.ghosts.turnedAway.add(s.Hash(-1-n, "")) // so that it is not simply let go
		s.tier.mu.Unlock()
		readSized(s, -1-n, budget/5)
		if s.tier.Bytes() > budget*11/10 {
			t.Fatalf("the tier takes %d bytes", s.tier.Bytes())
		}
	}
}
