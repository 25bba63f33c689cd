package local

import "math/bits"

const (
	// cacheBytes is set aside for the rest of each cache, since hundreds of those add up.
	cacheBytes   = 12 << 10
	fewestCopies = 256
	// What is made for each copy. Ristretto picks all of a key's counters by the same bits, so it needs many. A tier may get
	// twice as many copies before these are made anew.
	countersPerCopy, ghostsPerCopy = 8, 2
)

// Everything in this file needs Tier.mu.

// setStore puts an empty store and new ghosts in place, to suit so many copies.
func (t *Tier) setStore(copies int) {
	t.suited = max(copies, fewestCopies)
	counters := powerOfTwo(countersPerCopy*int64(t.suited), 1, 1<<30)
	t.store, t.ghosts = newStore(counters), newGhosts(ghostsPerCopy*t.suited)
	t.fixed = t.ownBytes + storeBytes + counterBytes*counters + t.ghosts.bytes()
	t.findRoom()
}

// findRoom leaves copies what the tables and the caches do not take, and at least half of the budget.
func (t *Tier) findRoom() {
	t.room = max(t.budget-t.fixed-t.dependents.sharedBytes.Load()-cacheBytes*int64(t.caches), t.budget/2, 1)
	t.store.cache.UpdateMaxCost(t.storeRoom())
}

func (t *Tier) storeRoom() int64 { return t.room - t.windowRoom() }

// used is how much of the room the copies take.
func (t *Tier) used() int64 { return t.window.bytes + t.store.bytes }

// storeMisfits reports whether memory is short, and the store was made for far more copies than it has, or far fewer.
// Ristretto's maps never shrink, so after tiny values had given way to large ones they would take the heap far over the budget.
func (t *Tier) storeMisfits() bool {
	waste := entryBytes * int64(t.store.mostCopies-t.store.copies)
	if waste > t.room/12 && t.used()+waste > t.room {
		return true
	}
	nearlyFull := t.used() > t.room-t.room/4
	return nearlyFull && (t.copies > 2*t.suited || max(t.copies, fewestCopies) < t.suited/4)
}

// powerOfTwo rounds n down, within bounds.
func powerOfTwo(n, least, most int64) int64 {
	return 1 << (bits.Len64(uint64(min(max(n, least), most))) - 1)
}
