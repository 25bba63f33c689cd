package local

import "sync"

// index finds a copy by its mark, which is all that a tombstone carries. Every copy that can be served is in it.
type index [64]indexShard

type indexShard struct {
	mu     sync.Mutex // guards copies
	copies map[Mark]*header
}

func (x *index) lock(m Mark) *indexShard {
	shard := &x[m>>58]
	shard.mu.Lock()
	return shard
}

func (x *index) find(m Mark) *header {
	shard := x.lock(m)
	defer shard.mu.Unlock()
	return shard.copies[m]
}

// add puts c in the place of the old copy, which it kills, if allowed says so while the lock is held.
func (x *index) add(c *header, allowed func(old *header) bool) (old *header, added bool) {
	shard := x.lock(c.mark)
	defer shard.mu.Unlock()
	if old = shard.copies[c.mark]; !allowed(old) {
		return nil, false
	}
	if old != nil {
		old.kill()
	}
	if shard.copies == nil {
		shard.copies = map[Mark]*header{}
	}
	shard.copies[c.mark] = c
	return old, true
}

func (x *index) remove(c *header) {
	shard := x.lock(c.mark)
	defer shard.mu.Unlock()
	if shard.copies[c.mark] == c {
		delete(shard.copies, c.mark)
	}
}
