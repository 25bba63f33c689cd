package counter

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	// A lane takes small adds without a lock. While a cell's sums are within roomy, all its lanes together cannot make
	// them overflow; beyond it they stay shut, and each add is checked under the lock.
	laneLimit = 1 << 40
	roomy     = 1 << 61
	shut      = math.MinInt64 / 2

	laneBits = 6
	// A cell whose adds collide this often between two sends gets more lanes.
	crowded = 16
)

type lane struct {
	atomic.Int64
	_ [56]byte // a cache line each
}

// cell is what this instance has for one key.
type cell[K comparable] struct {
	key     K
	spelled string

	// Lanes are open only while the cell is queued, so whatever lands in one will be sent.
	first      atomic.Int64
	lanes      atomic.Pointer[[1 << laneBits]lane]
	collisions atomic.Uint32

	mu      sync.Mutex // guards all below but next
	sum     int64      // not yet part of a send; the lanes hold more
	last    share      // of the latest send that had this key
	earlier uint64     // the number of the one before
	flying  bool       // Redis has not confirmed last
	queued  bool
	used    bool // since the last sweep
	dropped bool // from the table

	next *cell[K] // in the table's queue
}

// share is a cell's part of a send.
type share struct {
	seq   uint64
	at    int
	delta int64
}

// tryAdd reports false if the add needs the lock.
func (c *cell[K]) tryAdd(n int64) bool {
	if !within(n, laneLimit) {
		return false
	}
	to := &c.first
	if lanes := c.lanes.Load(); lanes != nil {
		// Goroutines' stacks differ, so the address of a variable keeps each to a lane of its own, for nothing.
		to = &lanes[uint64(uintptr(unsafe.Pointer(&n))>>11)*0x9e3779b97f4a7c15>>(64-laneBits)].Int64
	}
	for {
		old := to.Load()
		if !within(old+n, laneLimit) {
			return false
		}
		if to.CompareAndSwap(old, old+n) {
			return true
		}
		if to == &c.first {
			c.collisions.Add(1)
		}
	}
}

func within(n, limit int64) bool { return -limit < n && n < limit }

func (c *cell[K]) eachLane(do func(*atomic.Int64)) {
	do(&c.first)
	if lanes := c.lanes.Load(); lanes != nil {
		for i := range lanes {
			do(&lanes[i].Int64)
		}
	}
}

// lock also shuts the lanes, so that sum is exact until unlock.
func (c *cell[K]) lock() {
	c.mu.Lock()
	c.eachLane(func(l *atomic.Int64) {
		if n := l.Swap(shut); n != shut {
			c.sum += n
		}
	})
}

func (c *cell[K]) unlock() {
	if c.queued && within(c.sum, roomy) && within(c.inFlight(), roomy) {
		c.eachLane(func(l *atomic.Int64) { l.Store(0) })
	}
	c.mu.Unlock()
}

func (c *cell[K]) inFlight() int64 {
	if c.flying {
		return c.last.delta
	}
	return 0
}

// fits leaves room for the send under way to come back.
func (c *cell[K]) fits(n int64) bool {
	return !overflows(c.sum, n) && !overflows(c.sum+n, c.inFlight())
}

func overflows(a, b int64) bool { return (a+b > a) != (b > 0) }

func (c *cell[K]) waiting() bool { return c.queued || c.flying }

// widen is the sender's job, so that Add never allocates for it.
func (c *cell[K]) widen() {
	if c.collisions.Swap(0) >= crowded && c.lanes.Load() == nil {
		lanes := new([1 << laneBits]lane)
		for i := range lanes {
			lanes[i].Store(shut)
		}
		c.lanes.Store(lanes)
	}
}

// beyond returns the two sums that Redis lacked when it gave r, unless too many sends have passed to know. A nil cell
// has nothing.
func (c *cell[K]) beyond(r receipt) (sums [2]int64, known bool) {
	if c == nil {
		return sums, true
	}
	c.lock()
	defer c.unlock()
	sums[0] = c.sum
	if c.last.seq > r.seq || c.last.seq == r.seq && slices.Contains(r.refused, c.last.at) {
		sums[1] = c.last.delta
	}
	return sums, c.earlier <= r.seq
}
