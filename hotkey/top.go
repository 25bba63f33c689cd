package hotkey

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/heapsize"
)

const topBuckets = 64

// Top remembers which keys have the highest counts: up to 512, of which about the first 200 are reliable.
// The zero Top is empty, and safe for concurrent use.
type Top[K comparable] struct {
	buckets [topBuckets]topBucket[K]
}

type topBucket[K comparable] struct {
	mu     sync.Mutex // guards keys, and changes to hashes
	hashes [ways]atomic.Uint64
	fades  [ways]atomic.Int64
	keys   [ways]K
}

// Ranked is a key and its count.
type Ranked[K comparable] struct {
	Key   K
	Count float64
}

// Offer takes a count that Sketch.Add has just returned, and reports whether the key is among the top. It locks only
// to let a new key in.
func (t *Top[K]) Offer(hash uint64, key K, count float64, now, window time.Duration) bool {
	b := &t.buckets[hash>>32%topBuckets]
	fades := int64(fadesAt(count, now, window))
	at, present := b.find(hash)
	if !present {
		if fades <= b.fades[at].Load() || !b.mu.TryLock() {
			return false
		}
		defer b.mu.Unlock()
		at, _ = b.find(hash)
		b.keys[at] = heapsize.Trim(key)
		b.hashes[at].Store(hash)
	}
	b.fades[at].Store(fades)
	return true
}

// find returns the place of hash, or else of the coldest key.
func (b *topBucket[K]) find(hash uint64) (at int, present bool) {
	for i := range ways {
		if b.hashes[i].Load() == hash {
			return i, true
		}
		if b.fades[i].Load() < b.fades[at].Load() {
			at = i
		}
	}
	return at, false
}

// Hottest returns up to n keys, hottest first. It leaves out those whose counts have all but gone.
func (t *Top[K]) Hottest(n int, now, window time.Duration) []Ranked[K] {
	const gone = 0.05
	var ranked []Ranked[K]
	for i := range t.buckets {
		b := &t.buckets[i]
		b.mu.Lock()
		for at, key := range b.keys {
			fades := time.Duration(b.fades[at].Load())
			if count := countAt(fades, now, window); fades != 0 && count > gone {
				ranked = append(ranked, Ranked[K]{key, count})
			}
		}
		b.mu.Unlock()
	}
	slices.SortFunc(ranked, func(a, b Ranked[K]) int { return cmp.Compare(b.Count, a.Count) })
	return ranked[:min(max(n, 0), len(ranked))]
}
