package local

import "github.com/nearcache/nearcache/internal/run/mono"

const (
	// Copies leave the window about this many at a time. The code and the tables that they pass, ristretto's above all, are then
	// fetched into the processor's cache once for all of them.
	leaveTogether = 32
	// Each time, at most so many go round the window again, and never enough to bring the newest to its end.
	secondChances = 8 * leaveTogether
	// Ranks are halved after this many new copies for each that the tier has. A window with half of the room hastens that a
	// hundredfold, and a small one hardly at all.
	memory, hurry = 64, 400
	// Ristretto is told of so many reads for each rank by which a copy leads the bar: when it is offered, and when the patrol
	// finds that it has had a hit.
	readsOnOffer, mostReadsPerPatrol = 2, 3
)

// Everything in this file needs Tier.mu.

// admit finds a place for a new copy, at the cost of others if the tier is full.
func (t *Tier) admit(c *header, now mono.Time) {
	short := t.nearlyFull() // with c: once a huge copy has been let go, it may not look so
	t.ranks.arrive(c)
	// Ristretto gives room up only as it lets copies in, so the window must not grow ahead of that.
	if more := t.window.wants(c); more < 0 || more > 0 && t.bytes.Load() < t.room+t.room/32 {
		t.divide(t.window.room + more)
	}
	if t.move(c, inWindow); int64(c.cost) > t.window.room {
		rank, _ := t.ranks.update(c)
		t.passOn(c, rank, false)
	}
	crowded := t.window.exceeds(t.window.room)
	if crowded {
		older := max(t.window.room-int64(c.cost), 0) // the new copy must stay
		leaving := min(leaveTogether*int64(c.cost), older/2, t.room/128)
		t.drainWindow(t.window.room-leaving, now)
	}
	t.releaseDepartures()
	if short || t.nearlyFull() {
		t.patrolFor(c, crowded, now)
		// A long memory suits steady traffic. The window grows when the past is a poor guide.
		share := float64(t.window.room) / float64(t.room)
		t.ranks.growOlder((1 + hurry*share*share) / float64(memory*(t.copies+1)))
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

func (t *Tier) offer(c *header, rank uint32) {
	t.move(c, inStore)
	t.store.offer(c)
	t.store.count(c, min(readsOnOffer*t.ranks.lead(rank), topRank+1))
}

// spare is the room that is left outside the window.
func (t *Tier) spare() int64 { return t.room - t.window.room - (t.bytes.Load() - t.window.bytes) }

// slack is how far a full tier's spare room is from none, either way, as copies come and go.
func (t *Tier) slack() int64 { return t.room / 256 }

func (t *Tier) nearlyFull() bool { return t.bytes.Load() > t.room-t.room/4 }

// divide gives the window this much of the room, within bounds, and the store what the reserve leaves.
func (t *Tier) divide(window int64) {
	t.window.room = min(max(window, t.room/100), t.room/2)
	t.store.cache.UpdateMaxCost(max(t.room-t.window.room-t.reserved, 1))
}

// drainWindow passes the oldest copies on, until it holds no more than bytes. One that has had hits goes round again.
func (t *Tier) drainWindow(bytes int64, now mono.Time) {
	for chances := min(secondChances, t.window.copies/4); t.window.exceeds(bytes); {
		t.warmDepartures()
		c := t.table.Load().find(t.window.pop())
		if c == nil || c.place() != inWindow || t.releaseIfEnded(c, now) {
			continue
		}
		if rank, hit := t.ranks.update(c); hit && chances > 0 {
			chances--
			t.move(c, inWindow)
		} else {
			t.passOn(c, rank, hit)
		}
	}
}

// passOn takes a copy out of the window. Most keys are read too seldom to be worth a place, and letting those go here spares
// ristretto most of its work. The last of the room is not to spare: a full tier is always a few copies short of it.
func (t *Tier) passOn(c *header, rank uint32, hit bool) {
	if hit || t.spare()-t.slack() >= c.storeCost() || t.ranks.beatsAny(rank) {
		t.lodge(c, rank)
		return
	}
	// A key that has often come back, and ranks with the copies, asks for more room and not for a larger window. Otherwise a
	// loop over a few more keys than fit would grow the window, where none of them ever hits.
	if rank <= 2 || t.ranks.lead(rank) < 0 {
		t.window.turnedAway.add(c.hash)
	}
	t.forget(c)
}
