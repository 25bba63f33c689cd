package local

// So many patrols in a row may find a copy in the reserve without a hit: while others wait for its place, and at all.
const patience, longestIdle = 7, 15

// The reserve holds copies that ristretto would not evict anyway, where they take no room in its maps: the ones that keep
// having hits, and any while the tier has room to spare. It evicts nothing, but hands idle copies back to ristretto, which
// holds about as much as the window and the reserve together, or more.
//
// Everything in this file needs Tier.mu.

// reserveExcess is how far the reserve is above its share.
func (t *Tier) reserveExcess() int64 { return t.reserved + t.window.room - (t.room-t.entries())/2 }

// entries is what ristretto takes beside its copies.
func (t *Tier) entries() int64 { return entryBytes * int64(t.store.copies) }

// reserveTakes leaves out large copies, beside which an entry in ristretto is nothing.
func (t *Tier) reserveTakes(c *header) bool {
	return t.reserveExcess() < 0 && int64(c.cost) <= t.room/64
}

// lodge places a copy that leaves the window.
func (t *Tier) lodge(c *header) {
	if bytes := t.bytes.Load(); bytes < t.room && t.reserved+t.window.bytes < (bytes-t.entries())/2 && t.reserveTakes(c) {
		t.move(c, inReserve)
		c.set(idleMask, patience*idleUnit) // it has yet to earn its place
	} else {
		t.offer(c)
	}
}

// review tells ristretto of a copy's hit, so that no hit has to, and moves the copy between it and the reserve.
func (t *Tier) review(c *header) {
	hit, stored, idle := c.takeHit(), c.place() == inStore, c.state.Load()&idleMask/idleUnit
	// News of a copy that always has hits would only hasten ristretto's forgetting.
	if hit && (stored || idle >= patience/2) {
		t.store.count(c)
	}
	switch excess := t.reserveExcess(); {
	case stored:
		if hit && t.reserveTakes(c) {
			t.store.withdraw(c)
			t.move(c, inReserve)
			c.set(idleMask, 0)
		}
	case excess > t.room/32, !hit && (idle == longestIdle || idle >= patience && excess >= 0):
		t.offer(c)
	case hit:
		c.set(idleMask, 0)
	default:
		c.set(idleMask, (idle+1)*idleUnit)
	}
}
