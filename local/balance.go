package local

// The balance between the window and the store. A large store suits steady traffic. A large window suits traffic whose popular
// keys change, since ristretto holds on to those that were popular once, and turns away those that are popular now.
//
// As in ARC, the ghosts say which would have paid. A miss of a key that was lately turned away widens the window, with the room
// of some idle copies of the store. A miss of one of those was a mistake, and narrows it again, as does any such miss until the
// mistake is paid for. Widening takes credit, which only hits in the window earn: so a scan, even one that is repeated, takes
// nothing from the store. While new keys go unread, the window narrows, so that the hot keys in it find room in the store.
//
// Everything in this file needs Tier.mu.

const (
	// The window's share of the room. It starts at the least; less than that gained nothing on Zipf or the real traces.
	leastWindow, mostWindow = 1.0 / 4, 15.0 / 16
	// Widening looks for idle copies in this many buckets, and costs one credit.
	widenBuckets = 8
	// Narrowing gives back the room of this many copies like the one that caused it, and no more than one part in finestStep of the whole.
	narrowCopies, finestStep = 4, 64
	// What a mistake costs, and the bounds of the credit.
	mistakeCredit, leastCredit, mostCredit = 8, -256, 8
	// New keys are worth their copies while one in hitsPayFor has a hit. The count stops at mostUnread, so that it soon falls again.
	hitsPayFor, mostUnread = 32, 512
)

// balance is where the line between the window and the store stands.
type balance struct {
	windowShare float64
	credit      int
	unread      int // rises as new keys' copies are let go with no hit, and falls as they have one
	hand        int // the bucket in which evictIdle last looked
}

func (b *balance) earn(credit int) { b.credit = min(max(b.credit+credit, leastCredit), mostCredit) }

// scanning reports whether the copies of new keys have lately gone unread.
func (b *balance) scanning() bool { return b.unread > mostUnread/2 }

// noteWindowHit is for a copy that leaves the window with a hit.
func (t *Tier) noteWindowHit(c *header) {
	t.balance.earn(1)
	if !c.is(proven) {
		t.balance.unread = max(t.balance.unread-hitsPayFor, 0)
	}
}

// noteUnread is for a new key's copy that is let go with no hit.
func (t *Tier) noteUnread(c *header) {
	t.balance.unread = min(t.balance.unread+1, mostUnread)
	if t.balance.scanning() && t.balance.windowShare > leastWindow {
		t.narrow(c)
	}
}

func (t *Tier) share(part float64) int64 { return int64(part * float64(t.room)) }

func (t *Tier) windowRoom() int64 { return t.share(t.balance.windowShare) }

func (t *Tier) setWindowShare(share float64) {
	t.balance.windowShare = min(max(share, leastWindow), mostWindow)
	t.store.cache.UpdateMaxCost(t.storeRoom())
}

func (t *Tier) widenBy(bytes int64) {
	t.setWindowShare(t.balance.windowShare + float64(bytes)/float64(t.room))
}

func (t *Tier) narrow(like *header) {
	t.widenBy(-min(narrowCopies*int64(like.cost), t.room/finestStep))
}

// learnFromGhosts reports whether a new copy's key has a ghost, and moves the balance if so.
func (t *Tier) learnFromGhosts(c *header) bool {
	switch b := &t.balance; {
	case t.ghosts.turnedAway.take(c.hash):
		// A window that stayed at its widest would make no more mistakes, and so never learn that the traffic has settled.
		if b.credit < 0 || b.windowShare == mostWindow {
			t.narrow(c)
		} else if b.credit > 0 {
			b.earn(-1)
			t.widenBy(t.evictIdle())
		}
	case t.ghosts.idle.take(c.hash):
		b.earn(-mistakeCredit)
		t.narrow(c)
	default:
		return false
	}
	return true
}

// evictIdle moves a hand over a few of the store's copies, evicts those that have had no hit since it last passed, and returns
// their room. Ristretto would not give that up: it evicts only for a copy that it prefers.
func (t *Tier) evictIdle() (bytes int64) {
	buckets := t.table.Load().buckets
	for range widenBuckets {
		t.balance.hand = (t.balance.hand + 1) % len(buckets)
		for way := range ways {
			switch c := buckets[t.balance.hand].copies[way].Load(); {
			case c == nil || c.place() != inStore:
			case c.is(wasHit):
				t.prove(c)
			default:
				bytes += c.storeCost()
				t.ghosts.idle.add(c.hash)
				t.release(c)
			}
		}
	}
	return bytes
}
