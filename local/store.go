package local

import (
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// storeBytes is ristretto's write buffer and empty shards.
	storeBytes = 300 << 10
	// entryBytes is what a copy takes in its two maps, at the low load that turnover leaves them with.
	entryBytes = 180
	// counterBytes is what each of its counters takes, with the filter in front of them.
	counterBytes = 3
	// maxQueued is well within its buffer.
	maxQueued = 4096
)

// store is ristretto, which holds most copies that have left the window, and evicts those that it has been told of least.
// It works in the background, and only reports what it has let go. Its methods need Tier.mu.
//
// It is given no expiry: its buckets of those keep their size, and its sweep of them holds up its buffer.
type store struct {
	cache *ristretto.Cache[uint64, *header]
	era   uint32 // tells its copies from those of the store before it
	slots slots

	queued, queuedBytes atomic.Int64 // in its buffer
	retired             atomic.Bool

	mu   sync.Mutex // guards gone
	gone []departure
}

// departure is a copy that ristretto has evicted, or else turned away.
type departure struct {
	copy    *header
	evicted bool
}

// newStore takes a power of two of counters.
func newStore(era uint32, counters, room int64) *store {
	s := &store{era: era, slots: newSlots(counters)}
	var err error
	s.cache, err = ristretto.NewCache(&ristretto.Config[uint64, *header]{
		NumCounters:        counters * 5 / 6, // it rounds them up again, and its filter is then half the size
		MaxCost:            max(room, 1),
		BufferItems:        32,
		IgnoreInternalCost: true,
		KeyToHash:          func(key uint64) (uint64, uint64) { return key, 0 },
		Cost:               s.dequeued,
		OnEvict:            func(item *ristretto.Item[*header]) { s.report(departure{item.Value, true}) },
		OnReject:           func(item *ristretto.Item[*header]) { s.report(departure{item.Value, false}) },
		// An update skips the buffer, so a Del that is still in it would delete the new copy.
		ShouldUpdate: func(_, _ *header) bool { return false },
	})
	if err != nil {
		panic(err) // only for a size that is not positive
	}
	return s
}

func (s *store) knows(c *header) bool { return c.state.Load()&eraMask == s.era }

// storeKey is what ristretto knows a copy by.
func (c *header) storeKey() uint64 { return c.hash<<32 | uint64(c.slot) }

func (c *header) storeCost() int64 { return int64(c.cost) + entryBytes }

// left undoes offer, for a copy that ristretto no longer has.
func (s *store) left(c *header) {
	if s.knows(c) {
		s.slots.give(c.slot)
	}
}

// count tells ristretto of reads of a copy. It halves its counts after about as many as it has counters.
func (s *store) count(c *header, reads int) {
	for range reads {
		s.cache.Get(c.storeKey())
	}
}

// offer hands a copy over. It waits if ristretto is far behind, since the buffer keeps any amount alive.
func (s *store) offer(c *header) {
	c.set(eraMask, s.era)
	c.slot = s.slots.take()
	queued, bytes := s.queued.Add(1), s.queuedBytes.Add(int64(c.cost))
	for !s.cache.Set(c.storeKey(), c, 0) { // a cost of zero has it call dequeued
		s.cache.Wait() // the buffer is full of Dels
	}
	if queued > maxQueued || bytes > s.cache.MaxCost()/32 {
		s.cache.Wait()
	}
}

func (s *store) dequeued(c *header) (cost int64) {
	s.queued.Add(-1)
	s.queuedBytes.Add(-int64(c.cost))
	return c.storeCost()
}

// withdraw takes a copy back, if ristretto has it.
func (s *store) withdraw(c *header) {
	if c.place() == inStore && s.knows(c) {
		s.cache.Del(c.storeKey())
	}
}

func (s *store) report(d departure) {
	if d.copy == nil || s.retired.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gone = append(s.gone, d)
}

func (s *store) departures() (gone []departure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gone, s.gone = s.gone, nil
	return gone
}

// close needs no lock, once nobody else can reach s.
func (s *store) close() {
	s.retired.Store(true)
	s.cache.Close()
}
