package local

import "github.com/nearcache/nearcache/internal/run/mono"

// The policy. A hit only sets a bit of its copy, and the bit is looked at when the copy is about to lose its place:
//
//	          ┌───────────────── evicted, but has had a hit ─────────────────┐
//	          ▼                                                              │
//	new ──► window ──► its key is proven, or there is room to spare ──────► store
//	          │                                                              │
//	          └──────────► otherwise let go, leaving a ghost ◄───────────────┘
//
// The window is there because ristretto would turn away a key that has only just come into use. A key is proven by a second
// read: a hit, or a miss while the tier still has its old copy or its ghost. So a scan passes through the window, and takes
// no room in a full store. How the room is divided between the two follows the traffic: see balance.go.
//
// Everything in this file needs Tier.mu.

const (
	// Copies leave the window about this many at a time, so that ristretto's goroutine is woken once for all of them.
	leaveTogether = 32
)

// admit finds a place for a new copy, at the cost of others if the tier is full. old is the copy that it replaces, if any.
func (t *Tier) admit(c, old *header, now mono.Time) {
	if old != nil || t.learnFromGhosts(c) {
		t.prove(c)
	}
	t.enter(c, now)
	t.settleEvictions(now)
}

// prove notes a read that was not the key's first. Ristretto hears of no others, which spares its counters.
func (t *Tier) prove(c *header) {
	c.set(proven|wasHit, proven)
	t.store.count(c)
}

// enter puts a copy at the start of the window. It makes room first, so that no copy is pushed out by its own arrival.
func (t *Tier) enter(c *header, now mono.Time) {
	others := t.windowRoom() - int64(c.cost)
	if others < 0 {
		if c.is(proven) && c.storeCost() > t.storeRoom() {
			t.setWindowShare(leastWindow) // the store then has room for any copy that add lets in
		}
		t.drainWindow(t.windowRoom(), now)
		t.passOn(c)
		return
	}
	if t.window.exceeds(others) {
		t.drainWindow(others-min(leaveTogether*int64(c.cost), others/32), now)
	}
	t.move(c, inWindow)
}

// drainWindow passes the oldest copies on, until it holds no more than bytes.
func (t *Tier) drainWindow(bytes int64, now mono.Time) {
	for t.window.exceeds(bytes) {
		c := t.table.Load().find(t.window.pop())
		if c == nil || c.place() != inWindow || t.releaseIfEnded(c, now) {
			continue
		}
		if c.is(wasHit) {
			t.noteWindowHit(c)
			t.prove(c)
			c.state.Or(wasHit) // so that it returns to the window if the store will not have it
		}
		t.passOn(c)
	}
}

// passOn gives a copy to ristretto, or lets it go. Most keys are read only once, and letting those go here spares ristretto
// much of its work. The last of the room is not to spare: a full store is always a few copies short of it.
func (t *Tier) passOn(c *header) {
	spare := t.storeRoom() - t.room/128 - t.store.bytes
	if c.is(proven) || c.storeCost() <= spare {
		t.move(c, inStore)
	} else {
		t.noteUnread(c)
		t.letGo(c)
	}
}

// settleEvictions deals with the copies that ristretto has evicted or turned away. Ristretto has not heard of their hits in
// the store, so one that has had any returns to the window. Otherwise a hot copy would go as readily as an idle one.
//
// Those that return push others into the store, whose victims stay on the heap until the next call. So only so many may.
func (t *Tier) settleEvictions(now mono.Time) {
	mayReturn := t.room / 16
	for _, c := range t.store.departures() {
		switch {
		case c.place() != inStore: // released meanwhile
		case c.is(wasHit) && int64(c.cost) <= mayReturn:
			mayReturn -= int64(c.cost)
			t.prove(c)
			t.enter(c, now)
		default:
			t.letGo(c)
		}
	}
}

func (t *Tier) letGo(c *header) {
	t.ghosts.turnedAway.add(c.hash)
	t.forget(c)
}

// move keeps the books of each place. A copy that leaves the store must already have left ristretto.
func (t *Tier) move(c *header, to uint32) {
	switch c.place() {
	case inWindow:
		t.window.remove(c)
	case inStore:
		t.store.left(c)
	}
	c.set(placeMask, to)
	switch to {
	case inWindow:
		t.window.add(c)
	case inStore:
		t.store.offer(c)
	}
}
