package local

import "math/rand/v2"

const (
	// The bar is where this share of the copies rank with it or below. Each copy that is seen moves it by barStep at most.
	barShare, barStep = 0.1, 0.04
	// Ranks are halved before the bar is so near the top that they tell the copies apart no more.
	highestBar = 10
)

// ranks knows how often each key has been read lately, which is its rank, and how low the ranks of the copies go. A copy
// carries its own, and the tally has those of the other keys. It needs Tier.mu.
type ranks struct {
	tally tally
	age   float64 // they are halved when it reaches one
	odd   uint32  // oddAge after an odd number of halvings, which is how a copy knows that it has missed one
	bar   float64
	seen  uint64 // the ranks of the last 16 copies that were patrolled
}

// arrive counts the read that has brought a copy.
func (r *ranks) arrive(c *header) {
	c.set(rankMask|oddAge, min(r.tally.rank(c.hash)+1, topRank)*rankUnit|r.odd)
}

// leave keeps a copy's rank for its key's next one.
func (r *ranks) leave(c *header) {
	rank, _ := r.update(c)
	r.tally.raise(c.hash, rank)
}

// update brings a copy's rank up to date, and reports whether it has had a hit since the last time.
func (r *ranks) update(c *header) (rank uint32, hit bool) {
	state := c.state.Load()
	if rank = state & rankMask / rankUnit; state&oddAge != r.odd {
		rank /= 2
	}
	if hit = state&wasHit != 0; hit {
		rank = min(rank+1, topRank)
	}
	if to := rank*rankUnit | r.odd; to != state&(rankMask|oddAge|wasHit) {
		c.set(rankMask|oddAge|wasHit, to)
	}
	return rank, hit
}

// see takes in the rank of a copy that was picked blindly. Where many share one, the bar swings about that. Steps of one size
// could keep time with the patrol, so that the same copies always found it low.
func (r *ranks) see(rank uint32) {
	step := barStep * rand.Float64()
	if r.seen = r.seen<<4 | uint64(rank); r.lead(rank) > 0 {
		r.bar += step * barShare
	} else {
		r.bar = max(r.bar-step*(1-barShare), 0)
	}
}

// lead is how far a rank is above the bar.
func (r *ranks) lead(rank uint32) int { return int(rank) - int(r.bar) }

// beatsAny reports whether a rank is above that of a copy which was seen just now.
func (r *ranks) beatsAny(rank uint32) bool {
	for shift := 0; shift < 64; shift += 4 {
		if rank > uint32(r.seen>>shift&topRank) {
			return true
		}
	}
	return false
}

func (r *ranks) growOlder(by float64) {
	if r.age += by; r.age >= 1 || r.bar >= highestBar {
		r.tally.halve()
		r.age, r.odd, r.bar = 0, r.odd^oddAge, r.bar/2
	}
}
