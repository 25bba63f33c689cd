package local

import (
	"math/bits"

	"github.com/nearcache/nearcache/internal/mono"
)

const (
	minCounters     = 1024
	countersPerCopy = 16
	// The door has two bits for each counter.
	countersPerDoorWord = 32
	// One new copy sends at most so many round the window again.
	secondChances = 16
	// Each new copy ages ristretto's counts by this many reads, times the window's share of the room.
	ageing = 20
)

// Everything in this file needs Tier.mu.

// admit finds a place for a new copy, at the cost of others if the tier is full.
func (t *Tier) admit(c *header, now mono.Time) {
	if t.door.knock(c.hash) || !t.nearlyFull() {
		t.store.introduce(c)
	} else {
		c.state.Or(stranger)
	}
	// Ristretto gives room up only as it lets copies in, so the window must not grow ahead of that.
	if more := t.window.wants(c); more < 0 || more > 0 && t.bytes.Load() < t.room+t.room/32 {
		t.divide(t.window.room + more)
	}
	if int64(c.cost) > t.window.room {
		t.offer(c)
	} else {
		t.move(c, inWindow)
	}
	t.drainWindow(now)
	t.releaseDepartures()
	if t.nearlyFull() {
		// A large copy needs the room of many, and idle ones in the reserve give theirs up only to a patrol.
		for range min(max(int64(c.cost)*int64(t.copies)/t.room, 1), int64(len(t.table.Load().buckets)), batch) {
			t.patrol(now)
		}
		// A long memory suits steady traffic. The window grows when the past is a poor guide.
		t.store.age(ageing * t.window.room / t.room)
	}
}

// move keeps the books of each place.
func (t *Tier) move(c *header, to uint32) {
	switch c.place() {
	case inWindow:
		t.window.remove(c)
	case inStore:
		t.store.left(c)
		t.bytes.Add(-entryBytes)
	case inReserve:
		t.reserved -= int64(c.cost)
		t.divide(t.window.room)
	}
	switch c.set(placeMask, to); to {
	case inWindow:
		t.window.add(c)
	case inStore:
		t.bytes.Add(entryBytes)
	case inReserve:
		t.reserved += int64(c.cost)
		t.divide(t.window.room)
	}
}

func (t *Tier) offer(c *header) {
	t.move(c, inStore)
	t.store.offer(c)
}

func (t *Tier) nearlyFull() bool { return t.bytes.Load() > t.room-t.room/4 }

// divide gives the window this much of the room, within bounds, and the store what the reserve leaves.
func (t *Tier) divide(window int64) {
	t.window.room = min(max(window, t.room/100), t.room/2)
	t.store.cache.UpdateMaxCost(max(t.room-t.window.room-t.reserved, 1))
}

// drainWindow passes the oldest copies on. One that has had hits goes round again, which also gives ristretto
// time to count them. A stranger that has had none is let go, unless there is room to spare.
func (t *Tier) drainWindow(now mono.Time) {
	for chances := secondChances; t.window.crowded(); {
		c := t.table.Load().find(t.window.pop())
		if c == nil || c.place() != inWindow || t.releaseIfEnded(c, now) {
			continue
		}
		hit := c.takeHit()
		if c.state.Load()&stranger != 0 {
			if !hit && t.bytes.Load()-t.window.bytes+int64(c.cost) > t.room-t.window.room {
				t.window.note(departure{copy: c})
				t.forget(c)
				continue
			}
			t.store.introduce(c)
		}
		if hit {
			t.store.count(c)
		}
		if hit && chances > 0 {
			chances--
			t.move(c, inWindow)
		} else {
			t.lodge(c)
		}
	}
}

// patrol takes the next bucket of the table. It releases the copies that have ended, which ristretto would keep for their
// past, and reviews the others.
func (t *Tier) patrol(now mono.Time) {
	tb := t.table.Load()
	t.hand = (t.hand + 1) % len(tb.buckets)
	for way := range ways {
		if c := tb.buckets[t.hand].copies[way].Load(); c != nil && !t.releaseIfEnded(c, now) && c.place() != inWindow {
			t.review(c)
		}
	}
}

// setStore puts an empty store in place, with about so many counters.
func (t *Tier) setStore(era uint32, counters int64) {
	counters = powerOfTwo(counters*3/2, minCounters, 1<<30)
	t.fixed.Store(t.ownBytes + storeBytes + counterBytes*counters + 8*counters/countersPerDoorWord)
	t.store = newStore(era, counters, t.budget)
	t.door = door{words: make([]uint64, counters/countersPerDoorWord)}
	recent := max(counters/countersPerCopy/8, 64)
	t.window.turnedAway, t.window.evicted = make(lately, recent), make(lately, recent)
	t.findRoom()
}

// findRoom leaves copies what the tables and the shelves do not take, and at least half of the budget.
func (t *Tier) findRoom() {
	t.room = max(t.budget-t.fixed.Load()-shelfBytes*int64(t.shelves), t.budget/2, 1)
	t.divide(t.window.room)
}

// countersFor also sets how long ristretto remembers: it halves its counts after about as many reads as it has counters.
func (t *Tier) countersFor(copies int) int64 {
	return max(min(countersPerCopy*int64(copies), t.budget/(12*counterBytes)), minCounters)
}

// storeMisfits reports whether memory is short, and the store was made for far more copies than it has, or far fewer.
func (t *Tier) storeMisfits() bool {
	s, wanted := t.store, t.countersFor(t.copies)
	waste := entryBytes * int64(s.peak-s.copies)
	return waste > t.room/12 && t.bytes.Load()+waste > t.room || t.nearlyFull() && (wanted > 2*s.counters || wanted < s.counters/4)
}

// powerOfTwo rounds n down, within bounds.
func powerOfTwo(n, least, most int64) int64 {
	return 1 << (bits.Len64(uint64(min(max(n, least), most))) - 1)
}
