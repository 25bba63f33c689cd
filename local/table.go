package local

import (
	"math/bits"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/mono"
)

const (
	ways        = 7
	bucketBytes = 64
	// perBucket is the load at which a table is doubled. One bucket in forty overflows by then.
	perBucket = 3

	lowBits  = 0x0001010101010101 // of each way's tag
	highBits = lowBits << 7
)

// table finds copies without a lock. It is only a shortcut: a copy that it lacks is found in ristretto and put back,
// so a race may lose an entry. A hit mostly waits for memory, so the table is no larger
// than its copies need, and a bucket is one cache line.
type table []bucket

type bucket struct {
	tags   atomic.Uint64 // a byte of each copy's hash; a hint, which may be out of date
	copies [ways]atomic.Pointer[header]
}

func (tb table) bucket(hash uint64) *bucket { return &tb[hash&uint64(len(tb)-1)] }

func (tb table) addAll(from table, spare func(*header) bool) {
	for i := range from {
		for way := range ways {
			if c := from[i].copies[way].Load(); c != nil {
				tb.bucket(c.hash).add(c, spare)
			}
		}
	}
}

func tag(hash uint64) uint64 { return hash>>56 | 1 }

func (b *bucket) find(hash uint64) *header {
	differ := b.tags.Load() ^ tag(hash)*lowBits
	for same := (differ - lowBits) &^ differ & highBits; same != 0; same &= same - 1 {
		if c := b.copies[bits.TrailingZeros64(same)>>3].Load(); c != nil && c.hash == hash {
			return c
		}
	}
	return nil
}

// add puts c in a free way, or else over a spare copy. It reports whether there was either.
func (b *bucket) add(c *header, spare func(*header) bool) bool {
	way, ok := b.take(c, spare)
	if !ok {
		return false
	}
	for shift := 8 * way; ; {
		if old := b.tags.Load(); b.tags.CompareAndSwap(old, old&^(0xff<<shift)|tag(c.hash)<<shift) {
			break
		}
	}
	if c.released.Load() {
		b.remove(c)
	}
	return true
}

func (b *bucket) take(c *header, spare func(*header) bool) (way int, ok bool) {
	for way := range ways {
		if b.copies[way].CompareAndSwap(nil, c) {
			return way, true
		}
	}
	// Vary the choice: always displacing the same one could make two hot keys take turns.
	first := int(mono.Now() >> 6 % ways)
	for i := range ways {
		way := (first + i) % ways
		if old := b.copies[way].Load(); (old == nil || spare(old)) && b.copies[way].CompareAndSwap(old, c) {
			return way, true
		}
	}
	return 0, false
}

func (b *bucket) remove(c *header) {
	for way := range b.copies {
		if b.copies[way].Load() == c {
			b.copies[way].CompareAndSwap(c, nil)
		}
	}
}
