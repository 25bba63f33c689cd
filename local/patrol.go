package local

import "github.com/nearcache/nearcache/internal/run/mono"

// A new copy of the usual size pays for the patrol of one bucket. They are taken this many at a time.
const patrolBuckets = 4

// Everything in this file needs Tier.mu.

// patrolFor does a new copy's share. A large one needs the room of many, and idle ones in the reserve give theirs up only
// to a patrol. Small shares wait until the window has been drained, which has roused ristretto anyway.
func (t *Tier) patrolFor(c *header, drained bool, now mono.Time) {
	t.patrolDue += min(max(int64(c.cost)*int64(t.copies)/t.room, 1), int64(len(t.table.Load().buckets)), batch)
	if !drained && t.patrolDue < min(2*leaveTogether, int64(t.copies)/64) {
		return
	}
	for ; t.patrolDue >= patrolBuckets; t.patrolDue -= patrolBuckets {
		t.patrol(now)
	}
}

// patrol takes the next buckets of the table. It releases the copies that have ended, which ristretto would keep for their
// past, and reviews the others.
func (t *Tier) patrol(now mono.Time) {
	tb, due := t.table.Load(), make([]*header, 0, patrolBuckets*ways)
	// Few of them are in the processor's cache. In a loop that does little else, the waits for them overlap.
	for range patrolBuckets {
		t.hand = (t.hand + 1) % len(tb.buckets)
		for way := range ways {
			if c := tb.buckets[t.hand].copies[way].Load(); c != nil {
				c.state.Load()
				c.checked.Load()
				due = append(due, c)
			}
		}
	}
	for _, c := range due {
		if !t.releaseIfEnded(c, now) && c.place() != inWindow {
			t.review(c)
		}
	}
}
