package local

import (
	"math/bits"
	"sync/atomic"
)

const (
	ways = 7
	// A table is made with usualLoad copies to a bucket, and made anew beyond the other two.
	minLoad, usualLoad, maxLoad = 1, 3, 4.5
	minBuckets                  = 16

	lowBits  = 0x0001010101010101 // of each way's tag
	highBits = lowBits << 7
	passed   = 1 << 56 // counts, above the tags, the copies that found a bucket full and went on to the next
)

// table finds a copy by its hash, without a lock; changing it takes Tier.mu. A hit mostly waits for memory, so the
// table is no larger than its copies need, and a bucket is one cache line. A new table takes the copies of the last over a
// few at a time, so that a large one does not hold up every Put.
type table struct {
	buckets []bucket
	older   atomic.Pointer[table] // has some of the copies, until they have all been taken over
	taken   int                   // of older's buckets
}

type bucket struct {
	tags   atomic.Uint64 // a byte of each copy's hash
	copies [ways]atomic.Pointer[header]
}

func newTable(copies int) *table {
	return &table{buckets: make([]bucket, max(copies/usualLoad, minBuckets))}
}

func (tb *table) suits(copies int) bool {
	n := len(tb.buckets)
	return float64(copies) <= maxLoad*float64(n) && (copies >= minLoad*n || n == minBuckets)
}

func (tb *table) home(hash uint64) int {
	return int(uint64(uint32(hash)) * uint64(len(tb.buckets)) >> 32)
}

func (tb *table) next(at int) int {
	if at+1 == len(tb.buckets) {
		return 0
	}
	return at + 1
}

func tag(hash uint64) uint64 { return hash>>56 | 1 }

// find compares all the tags at once: a way whose tag matches has a zero byte in differ, and so its high bit in same.
func (b *bucket) find(hash uint64) *header {
	differ := b.tags.Load() ^ tag(hash)*lowBits
	for same := (differ - lowBits) &^ differ & highBits; same != 0; same &= same - 1 {
		if c := b.copies[bits.TrailingZeros64(same)>>3].Load(); c != nil && c.hash == hash {
			return c
		}
	}
	return nil
}

// find goes on to the next bucket for as long as some copy has passed this one.
func (tb *table) find(hash uint64) *header {
	older := tb.older.Load() // first, or a copy could be taken over behind our back
	for at, left := tb.home(hash), len(tb.buckets); left > 0; at, left = tb.next(at), left-1 {
		if c := tb.buckets[at].find(hash); c != nil {
			return c
		}
		if tb.buckets[at].tags.Load() < passed {
			break
		}
	}
	if older == nil {
		return nil
	}
	return older.find(hash)
}

// add needs a free way somewhere, which suits sees to.
func (tb *table) add(c *header) {
	for at := tb.home(c.hash); ; at = tb.next(at) {
		b := &tb.buckets[at]
		tags := b.tags.Load()
		if way := bits.TrailingZeros64(^tags&lowBits) >> 3; way < ways { // a tag is odd
			b.copies[way].Store(c)
			b.tags.Store(tags | tag(c.hash)<<(8*way))
			return
		}
		b.countPassed(+1)
	}
}

// countPassed leaves a count that has run out of bits as it is.
func (b *bucket) countPassed(n int64) {
	if b.tags.Load()/passed < 0xff {
		b.tags.Add(uint64(n * passed))
	}
}

func (tb *table) remove(c *header) {
	if older := tb.older.Load(); older != nil {
		older.remove(c)
	}
	home := tb.home(c.hash)
	for at, left := home, len(tb.buckets); left > 0; at, left = tb.next(at), left-1 {
		b := &tb.buckets[at]
		for way := range ways {
			if b.copies[way].Load() == c {
				b.tags.And(^(0xff << (8 * way)))
				b.copies[way].Store(nil)
				for ; home != at; home = tb.next(home) {
					tb.buckets[home].countPassed(-1)
				}
				return
			}
		}
		if b.tags.Load() < passed {
			return
		}
	}
}

// takeOver adds the copies of up to n more of the older table's buckets, and reports whether any are left.
func (tb *table) takeOver(n int) (more bool) {
	older := tb.older.Load()
	if older == nil {
		return false
	}
	for ; n > 0 && tb.taken < len(older.buckets); n, tb.taken = n-1, tb.taken+1 {
		for way := range ways {
			if c := older.buckets[tb.taken].copies[way].Load(); c != nil {
				tb.add(c)
			}
		}
	}
	more = tb.taken < len(older.buckets)
	if !more {
		tb.older.Store(nil)
	}
	return more
}
