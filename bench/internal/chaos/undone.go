package chaos

import (
	"slices"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// loss is a failover or restore that may have undone what a shard confirmed between from and to.
type loss struct {
	span
	covers  func(*row) bool
	holds   func(*row) bool // the rows of that shard; covers has all, if it held the bus
	restore bool
	// The heir was a connected replica to the end, so it has every write that waited for one.
	replicated bool
	heir       string // the address of the new primary
	split      bool   // the old primary did not know until to that it had been replaced

	due map[int]mono.Time // by writer
}

// repairDue is when a writer must have repeated what l undid.
func (c *checker) repairDue(l *loss, writer int) mono.Time {
	if _, known := l.due[writer]; !known {
		l.due[writer] = c.reaches[writer].repairDue(l.heir, l.to, c.stalls)
	}
	return l.due[writer]
}

// lost must be called in the order of the losses.
func (c *checker) lost(l loss) {
	l.due = map[int]mono.Time{}
	c.allow(window{limit: WriteUndone, from: l.from, to: l.to}) // for the counter
	c.mu.Lock()
	defer c.mu.Unlock()
	c.losses = append(c.losses, &l)
}

// excuseLoss says why a read may miss w after a failover or restore, if it may. A repair is a write too, which the
// next loss can undo.
func (c *checker) excuseLoss(a *answer, began mono.Time, w *write) Limit {
	r, settled := a.row, w.confirmed.get()
	waited := a.cache().strict && !w.deferred()
	for _, l := range c.losses {
		if l.from > settled || l.from >= began {
			break
		}
		if l.to < w.sent.get() || !l.covers(r) && r.table.copies == 0 { // key copies are on any shard
			continue
		}
		if waited && !l.mayUndoStrict(r, w) {
			continue
		}
		waited = false // a repair waits for nothing
		due := c.repairDue(l, w.instance)
		died := c.reaches[w.instance].ended.get() < due
		if !died {
			settled = max(settled, due)
		}
		longer := max(a.cache().maxStaleness-maxStaleness, 0) // the repair's time has only the client's bound in it
		switch {
		case began > l.to.Add(a.life()):
		case l.split && began < l.to:
			return PrimaryCutOff
		case died:
			return WriterDied
		case began < due.Add(longer):
			return WriteUndone
		}
	}
	return ""
}

// lossesAround returns those that w may have met before a read began.
func (c *checker) lossesAround(w *write, began mono.Time) []*loss {
	return slices.DeleteFunc(slices.Clone(c.losses), func(l *loss) bool { return l.to < w.sent.get() || l.from > began })
}
