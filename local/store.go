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

// store is ristretto, which holds the copies that have left the window. For a new one it evicts the least read of five that it
// samples, or turns the new one away. It works in the background, and only reports what it has let go. Its methods need Tier.mu.
//
// It is given no expiry: its buckets of those keep their size, and its sweep of them holds up its buffer.
type store struct {
	cache *ristretto.Cache[uint64, *header]
	load
	mostCopies int // that it has held at once

	queued, queuedBytes atomic.Int64 // in its buffer

	mu   sync.Mutex // guards gone
	gone []*header
}

// load is the copies whose place is the store, including those that ristretto has yet to take or has just let go.
type load struct {
	copies int
	bytes  int64
}

// newStore takes a power of two of counters. The store has no room until its cache is told of some.
func newStore(counters int64) *store {
	s := new(store)
	var err error
	s.cache, err = ristretto.NewCache(&ristretto.Config[uint64, *header]{
		NumCounters:        counters * 5 / 6, // it rounds them up again, and its filter is then half the size
		MaxCost:            1,
		BufferItems:        32,
		IgnoreInternalCost: true,
		KeyToHash:          func(key uint64) (uint64, uint64) { return key, 0 },
		Cost:               s.dequeued,
		OnEvict:            s.report,
		OnReject:           s.report,
		// An update skips the buffer, so a Del that is still in it would delete the new copy.
		ShouldUpdate: func(_, _ *header) bool { return false },
	})
	if err != nil {
		panic(err) // only for a size that is not positive
	}
	return s
}

func (c *header) storeCost() int64 { return int64(c.cost) + entryBytes }

// count tells ristretto of a read of a copy's key. It halves its counts after about as many as it has counters.
func (s *store) count(c *header) { s.cache.Get(c.hash) }

// offer hands a copy over. It waits if ristretto is far behind, since the buffer keeps any amount alive.
func (s *store) offer(c *header) {
	s.copies++
	s.bytes += c.storeCost()
	s.mostCopies = max(s.mostCopies, s.copies)
	queued, bytes := s.queued.Add(1), s.queuedBytes.Add(int64(c.cost))
	for !s.cache.Set(c.hash, c, 0) { // a cost of zero has it call dequeued
		s.cache.Wait() // the buffer is full of Dels
	}
	if queued > maxQueued || bytes > s.cache.MaxCost()/32 {
		s.cache.Wait()
	}
}

// left undoes offer's books, for a copy that ristretto no longer has.
func (s *store) left(c *header) {
	s.copies--
	s.bytes -= c.storeCost()
}

// dequeued runs on ristretto's goroutine.
func (s *store) dequeued(c *header) (cost int64) {
	s.queued.Add(-1)
	s.queuedBytes.Add(-int64(c.cost))
	return c.storeCost()
}

// report runs on ristretto's goroutine, which must not wait for Tier.mu: the holder may be waiting for it.
func (s *store) report(item *ristretto.Item[*header]) {
	if item.Value == nil { // it had been deleted
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gone = append(s.gone, item.Value)
}

// departures returns the copies that ristretto has let go since the last call.
func (s *store) departures() (gone []*header) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gone, s.gone = s.gone, nil
	return gone
}

// close returns the copies that it had, and its last departures. It needs no lock, once nobody else can reach s.
func (s *store) close() []*header {
	s.cache.Close() // reports each copy as evicted
	return s.departures()
}
