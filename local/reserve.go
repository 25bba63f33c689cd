package local

// With the first lead over the bar, a copy stays in a full reserve, unless that is well over its share. It takes the second to
// come over from ristretto: trading near equals would only keep that busy.
const safeLead, clearLead = 2, 4

// The reserve holds copies that ristretto would not evict anyway, where they take no room in its maps: those that rank
// above the bar, and any while the tier has room to spare. It hands the lowest back to ristretto, which holds about as much as
// the window and the reserve together, or more.
//
// Everything in this file needs Tier.mu.

// reserveExcess is how far the reserve is above its share.
func (t *Tier) reserveExcess() int64 { return t.reserved + t.window.room - (t.room-t.entries())/2 }

// entries is what ristretto takes beside its copies.
func (t *Tier) entries() int64 { return entryBytes * int64(t.store.slots.used) }

// reserveTakes leaves out large copies, beside which an entry in ristretto is nothing.
func (t *Tier) reserveTakes(c *header) bool {
	return t.reserveExcess() < 0 && int64(c.cost) <= t.room/64
}

// lodge places a copy that leaves the window. Ristretto gives room up only as it lets copies in, so the reserve takes none
// once the tier is over its room by more than a few.
func (t *Tier) lodge(c *header, rank uint32) {
	fits := t.spare() > 0 && t.reserved+t.window.bytes < (t.bytes.Load()-t.entries())/2
	earned := t.nearlyFull() && t.ranks.lead(rank) > 0 && t.spare() > -t.slack()
	if (fits || earned) && t.reserveTakes(c) {
		t.move(c, inReserve)
	} else {
		t.offer(c, rank)
	}
}

// review counts a copy's hit, so that no hit has to. It moves the copy between ristretto and the reserve, lets an idle
// one of the reserve go, or tells ristretto of the hit.
func (t *Tier) review(c *header) {
	rank, hit := t.ranks.update(c)
	t.ranks.see(rank)
	switch stored, lead, excess := c.place() == inStore, t.ranks.lead(rank), t.reserveExcess(); {
	case stored && lead >= clearLead && t.reserveTakes(c):
		t.store.withdraw(c)
		t.move(c, inReserve)
		c.set(refused, 0)
	case stored:
		if hit {
			t.store.count(c, min(lead, mostReadsPerPatrol))
		}
	case lead <= 0 && !hit && t.spare() < t.slack():
		t.window.evicted.add(c.hash) // as ristretto soon would, at far more cost
		t.forget(c)
	case lead <= 0, lead < safeLead && excess >= 0, excess > t.room/32:
		t.offer(c, rank)
	}
}
