package link

import (
	"sync"
	"sync/atomic"
)

// cargo is a batch's ops and replies. They are most of what a batch would allocate, so they are used again once its
// leader and all its callers have done with them. A caller that gives up never says so, and leaves them to the collector.
type cargo struct {
	ops     []Op
	replies []Reply
	users   atomic.Int32
}

var cargoes = sync.Pool{New: func() any { return new(cargo) }}

// newCargo counts the leader as a user.
func newCargo() *cargo {
	c := cargoes.Get().(*cargo)
	c.users.Store(1)
	return c
}

func (c *cargo) release() {
	if c.users.Add(-1) == 0 && len(c.ops) <= 2*fullBatchOps {
		c.ops, c.replies = emptied(c.ops), emptied(c.replies)
		cargoes.Put(c)
	}
}
