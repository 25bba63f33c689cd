package local

import (
	"math"
	"sync"

	"github.com/nearcache/nearcache/internal/mono"
)

// index finds a copy by its mark, which is all that a tombstone carries. Every copy that can be served is in it. It
// has locks of its own, so that a drop never waits for eviction.
type index [64]indexShard

// indexShard chains copies through their headers: a map would take four times the memory, and never give it back.
type indexShard struct {
	mu      sync.Mutex // guards what follows, and each copy's next
	chains  []*header
	copies  int
	soonest mono.Time // no copy ends before this
}

func (x *index) lock(m Mark) *indexShard {
	shard := &x[m>>58]
	shard.mu.Lock()
	return shard
}

// link returns the pointer to the copy with this mark, or else the nil that ends its chain.
func (s *indexShard) link(m Mark) **header {
	if s.chains == nil {
		s.resize(1)
	}
	link := &s.chains[int(m>>16)&(len(s.chains)-1)]
	for *link != nil && (*link).mark != m {
		link = &(*link).next
	}
	return link
}

func (s *indexShard) resize(chains int) {
	old := s.chains
	s.chains = make([]*header, chains)
	for _, c := range old {
		for c != nil {
			next := c.next
			c.next, *s.link(c.mark) = nil, c
			c = next
		}
	}
}

func (x *index) find(m Mark) *header {
	shard := x.lock(m)
	defer shard.mu.Unlock()
	return *shard.link(m)
}

func (x *index) kill(m Mark) {
	shard := x.lock(m)
	defer shard.mu.Unlock()
	if c := *shard.link(m); c != nil {
		c.kill()
		shard.soonest = 0
	}
}

// add puts c in the place of the old copy, which it kills, if allowed says so while the lock is held.
func (x *index) add(c *header, allowed func(old *header) bool) (old *header, added bool) {
	shard := x.lock(c.mark)
	defer shard.mu.Unlock()
	link := shard.link(c.mark)
	if old = *link; !allowed(old) {
		return nil, false
	}
	*link, shard.soonest = c, min(shard.soonest, c.end())
	if old != nil {
		old.kill()
		c.next, old.next = old.next, nil
	} else if shard.copies++; shard.copies > 2*len(shard.chains) {
		shard.resize(2 * len(shard.chains))
	}
	return old, true
}

func (x *index) remove(c *header) {
	shard := x.lock(c.mark)
	defer shard.mu.Unlock()
	if link := shard.link(c.mark); *link == c {
		*link, c.next = c.next, nil
		if shard.copies--; shard.copies < len(shard.chains)/4 {
			shard.resize(len(shard.chains) / 2)
		}
	}
}

func (x *index) clear() {
	for i := range x {
		x[i].mu.Lock()
		x[i].chains, x[i].copies = nil, 0
		x[i].mu.Unlock()
	}
}

// each needs s.mu.
func (s *indexShard) each(yield func(*header) bool) {
	for _, c := range s.chains {
		for ; c != nil; c = c.next {
			if !yield(c) {
				return
			}
		}
	}
}

// ended returns the copies that have expired or were killed, and how many it had to look at.
func (s *indexShard) ended(now mono.Time) (ended []*header, looked int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now < s.soonest {
		return nil, 0
	}
	s.soonest = math.MaxInt64
	for c := range s.each {
		if end := c.end(); end <= now {
			ended = append(ended, c)
		} else {
			s.soonest = min(s.soonest, end)
		}
	}
	return ended, s.copies
}
