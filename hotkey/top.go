package hotkey

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/value"
)

const (
	topBuckets = 64
	// leastAllowance is what a Top has to itself without a Sketch, and what the Tops of a small Sketch share.
	leastAllowance = 256 << 10
	// longestKey is the most heap that a key may hold, and still be reported.
	longestKey = 64 << 10
)

// allowance bounds the memory that Tops take.
type allowance struct {
	bytes int64
	used  atomic.Int64
}

// take gives bytes back if they are negative.
func (a *allowance) take(bytes int64) bool {
	if a.used.Add(bytes) > max(a.bytes, leastAllowance) && bytes > 0 {
		a.used.Add(-bytes)
		return false
	}
	return true
}

// Top remembers which keys have the highest counts: up to 512, of which about the first 200 are reliable. It grows with
// use. Once its memory has run out, as with very long keys, it is sure only of the first 8.
// The zero Top is empty, and safe for concurrent use.
type Top[K comparable] struct {
	buckets [topBuckets]atomic.Pointer[topBucket[K]]
	spare   topBucket[K] // for the keys that there is no allowance for
	shared  *allowance
	own     allowance
}

// NewTop returns an empty Top. All those of one Sketch together take about twice the Sketch's limit at most.
func NewTop[K comparable](s *Sketch) *Top[K] { return &Top[K]{shared: &s.tops} }

type topBucket[K comparable] struct {
	mu     sync.Mutex // guards keys and bytes, and changes to hashes
	hashes [ways]atomic.Uint64
	fades  [ways]atomic.Int64
	keys   [ways]K
	bytes  [ways]int32 // that each key holds
}

// Ranked is a key and its count.
type Ranked[K comparable] struct {
	Key   K
	Count float64
}

// Offer takes a count that Sketch.Add has just returned, and reports whether the key is among the top. It locks only
// to let a new key in.
func (t *Top[K]) Offer(hash uint64, key K, count float64, now mono.Time, window time.Duration) bool {
	cell, fades := &t.buckets[hash>>32%topBuckets], int64(fadesAt(count, now, window))
	b := cell.Load()
	if b != nil && b.refresh(hash, fades) || t.spare.refresh(hash, fades) {
		return true
	}
	// Most misses are of keys that are read once. Each is a little warmer than the last, and would lock to take its place.
	if b != nil && count <= 1 && b.full(now.Add(-window)) {
		return false
	}
	memory := cmp.Or(t.shared, &t.own)
	if size := value.Allocation(int64(unsafe.Sizeof(*b))); b == nil && memory.take(size) {
		if !cell.CompareAndSwap(nil, new(topBucket[K])) {
			memory.take(-size)
		}
		b = cell.Load()
	}
	if b != nil {
		if entered, unaffordable := b.enter(hash, key, fades, memory); !unaffordable {
			return entered
		}
	}
	entered, _ := t.spare.enter(hash, key, fades, nil)
	return entered
}

func (b *topBucket[K]) refresh(hash uint64, fades int64) (present bool) {
	for i := range ways {
		if b.hashes[i].Load() == hash && b.fades[i].Load() != 0 {
			b.fades[i].Store(fades)
			return true
		}
	}
	return false
}

// full reports whether every place has a key whose count was one or more at this time.
func (b *topBucket[K]) full(at mono.Time) bool {
	for i := range ways {
		if fades := b.fades[i].Load(); fades == 0 || fades < int64(at) {
			return false
		}
	}
	return true
}

// enter puts a key in the place of the coldest, if it is hotter. It charges memory, unless that is nil.
func (b *topBucket[K]) enter(hash uint64, key K, fades int64, memory *allowance) (entered, unaffordable bool) {
	if fades <= b.fades[b.find(hash)].Load() || !b.mu.TryLock() {
		return false, false
	}
	defer b.mu.Unlock()
	at := b.find(hash)
	bytes := value.KeySize(key)
	if bytes > longestKey || memory != nil && !memory.take(bytes-int64(b.bytes[at])) {
		return false, true
	}
	b.keys[at], b.bytes[at] = value.TrimKey(key), int32(bytes)
	b.hashes[at].Store(hash)
	b.fades[at].Store(fades)
	return true, false
}

// find returns the place of hash, or else of the coldest key.
func (b *topBucket[K]) find(hash uint64) (at int) {
	for i := range ways {
		if b.hashes[i].Load() == hash {
			return i
		}
		if b.fades[i].Load() < b.fades[at].Load() {
			at = i
		}
	}
	return at
}

// Hottest returns up to n keys, hottest first. It leaves out those whose counts have all but gone.
func (t *Top[K]) Hottest(n int, now mono.Time, window time.Duration) []Ranked[K] {
	ranked := t.spare.appendTo(nil, now, window)
	for i := range t.buckets {
		if b := t.buckets[i].Load(); b != nil {
			ranked = b.appendTo(ranked, now, window)
		}
	}
	slices.SortFunc(ranked, func(a, b Ranked[K]) int { return cmp.Compare(b.Count, a.Count) })
	return ranked[:min(max(n, 0), len(ranked))]
}

func (b *topBucket[K]) appendTo(ranked []Ranked[K], now mono.Time, window time.Duration) []Ranked[K] {
	const gone = 0.05
	b.mu.Lock()
	defer b.mu.Unlock()
	for at, key := range b.keys {
		fades := mono.Time(b.fades[at].Load())
		if count := countAt(fades, now, window); fades != 0 && count > gone {
			ranked = append(ranked, Ranked[K]{key, count})
		}
	}
	return ranked
}
