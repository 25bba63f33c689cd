package local

import "math/bits"

const (
	fewestCopies = 256
	// The counters that are made for each copy. A tier may get twice as many copies before they are made anew.
	storeCounters, tallyCounters = 2, 24
)

// Everything in this file needs Tier.mu.

// setStore puts an empty store and tally in place, to suit so many copies.
func (t *Tier) setStore(era uint32, copies int) {
	t.suited = max(copies, fewestCopies)
	counters := powerOfTwo(2*storeCounters*int64(t.suited)-1, 1, 1<<30)
	t.store, t.ranks.tally = newStore(era, counters, t.budget), newTally(tallyCounters*t.suited)
	t.fixed.Store(t.ownBytes + storeBytes + counterBytes*counters + t.ranks.tally.bytes())
	recent := max(t.suited/8, 64)
	t.window.turnedAway, t.window.evicted = make(lately, recent), make(lately, recent)
	t.findRoom()
}

// findRoom leaves copies what the tables and the caches do not take, and at least half of the budget.
func (t *Tier) findRoom() {
	t.room = max(t.budget-t.fixed.Load()-cacheBytes*int64(t.caches), t.budget/2, 1)
	t.divide(t.window.room)
}

// storeMisfits reports whether memory is short, and the store was made for far more copies than it has, or far fewer.
func (t *Tier) storeMisfits() bool {
	waste := entryBytes * int64(len(t.store.slots.left)) // its maps never shrink
	return waste > t.room/12 && t.bytes.Load()+waste > t.room ||
		t.nearlyFull() && (t.copies > 2*t.suited || max(t.copies, fewestCopies) < t.suited/4)
}

// powerOfTwo rounds n down, within bounds.
func powerOfTwo(n, least, most int64) int64 {
	return 1 << (bits.Len64(uint64(min(max(n, least), most))) - 1)
}
