package local

// Keeping a copy touches a dozen places that the processor has seldom cached, and waiting for each in turn would be most of
// its cost. Loads that do not depend on one another overlap, so these read the places early and together. They change nothing
// but Tier.warmth, without which the compiler would drop them.
//
// Everything in this file needs Tier.mu.

const warmAtOnce = 16

// warmArrival reads where a new copy will be entered.
func (t *Tier) warmArrival(c *header) {
	t.warmKey(c.hash)
	t.warmth += uint64(*t.window.evicted.cell(c.hash))
	t.warmChain(c)
}

// warmDepartures reads the next copies that will leave the window, and where they will be struck off.
func (t *Tier) warmDepartures() {
	w, tb := &t.window, t.table.Load()
	if w.warm > 0 {
		return
	}
	w.warm = min(len(w.queue), warmAtOnce)
	for _, hash := range w.queue[:w.warm] {
		t.warmKey(hash)
	}
	copies := make([]*header, 0, warmAtOnce)
	for _, hash := range w.queue[:w.warm] {
		if c := tb.buckets[tb.home(hash)].likely(hash); c != nil {
			t.warmth += c.checked.Load() + uint64(c.mark)
			copies = append(copies, c)
		}
	}
	for _, c := range copies {
		t.warmChain(c)
	}
}

func (t *Tier) warmKey(hash uint64) {
	tb := t.table.Load()
	t.warmth += tb.buckets[tb.home(hash)].tags.Load() + t.ranks.tally.block(hash)[0] + uint64(*t.window.turnedAway.cell(hash))
}

func (t *Tier) warmChain(c *header) {
	if t.index.shard(c.mark).first(c.mark) != nil {
		t.warmth++
	}
}
