package local

import (
	"sync"

	"github.com/nearcache/nearcache/internal/keys"
)

// index finds a copy by its mark, which is all that a tombstone carries. Every copy that can be served is in it. It
// has locks of its own, so that a drop never waits for eviction. Changing it takes Tier.mu as well.
type index [64]indexShard

// indexShard chains copies through their headers: a map would take four times the memory, and never give it back. Each
// step along a chain waits for memory, so a new copy goes in front, where most still are when they leave.
type indexShard struct {
	mu     sync.Mutex // guards what follows, and each copy's next
	chains []*header
	copies int
}

func (x *index) lock(m keys.Mark) *indexShard {
	shard := &x[m>>58]
	shard.mu.Lock()
	return shard
}

func (s *indexShard) chain(m keys.Mark) **header { return &s.chains[int(m>>16)&(len(s.chains)-1)] }

func (s *indexShard) find(m keys.Mark) *header {
	if s.chains == nil {
		return nil
	}
	c := *s.chain(m)
	for c != nil && c.mark != m {
		c = c.next
	}
	return c
}

func (s *indexShard) push(c *header) {
	chain := s.chain(c.mark)
	c.next, *chain = *chain, c
}

func (s *indexShard) resize(chains int) {
	old := s.chains
	s.chains = make([]*header, chains)
	for _, c := range old {
		for c != nil {
			next := c.next
			s.push(c)
			c = next
		}
	}
}

func (x *index) find(m keys.Mark) *header {
	shard := x.lock(m)
	defer shard.mu.Unlock()
	return shard.find(m)
}

func (x *index) kill(m keys.Mark) {
	shard := x.lock(m)
	defer shard.mu.Unlock()
	if c := shard.find(m); c != nil {
		c.kill()
	}
}

// add puts c in the place of the old copy, which it kills, if allowed says so while the lock is held.
func (x *index) add(c *header, allowed func(old *header) bool) (old *header, added bool) {
	shard := x.lock(c.mark)
	defer shard.mu.Unlock()
	old = shard.find(c.mark)
	if !allowed(old) {
		return nil, false
	}
	if old != nil {
		old.kill()
		shard.unlink(old)
	}
	shard.copies++
	if shard.copies > 2*len(shard.chains) {
		shard.resize(max(2*len(shard.chains), 1))
	}
	shard.push(c)
	return old, true
}

// unlink does nothing for a copy that has been replaced.
func (s *indexShard) unlink(c *header) {
	for link := s.chain(c.mark); *link != nil; link = &(*link).next {
		if *link == c {
			*link, c.next = c.next, nil
			s.copies--
			return
		}
	}
}

func (x *index) remove(c *header) {
	shard := x.lock(c.mark)
	defer shard.mu.Unlock()
	shard.unlink(c)
	if shard.copies < len(shard.chains)/4 {
		shard.resize(len(shard.chains) / 2)
	}
}

func (x *index) clear() {
	for i := range x {
		x[i].mu.Lock()
		x[i].chains, x[i].copies = nil, 0
		x[i].mu.Unlock()
	}
}
