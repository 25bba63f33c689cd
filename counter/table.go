package counter

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/nearcache/nearcache/internal/run/tasks"
)

// table holds this instance's cells, and queues those that have something to send.
type table[K comparable] struct {
	spelling spelling[K]
	bound    int
	cells    *xsync.Map[K, *cell[K]]
	closed   atomic.Bool // set under mu

	_     [64]byte     // every Add reads the fields above
	known atomic.Int64 // the weight of all cells, idle ones too

	mu         sync.Mutex // guards all below, and is taken after a cell's
	head, tail *cell[K]
	queued     int
	load       int // the weight of the cells that are queued or in a send
}

func newTable[K comparable](s spelling[K], bound int) *table[K] {
	return &table[K]{spelling: s, bound: bound, cells: xsync.NewMap[K, *cell[K]]()}
}

func (t *table[K]) add(key K, n int64) (err error) {
	for done := false; !done; {
		if t.closed.Load() {
			return ErrClosed
		}
		c, found := t.cells.Load(key)
		if !found {
			if c, err = t.insert(key); err != nil {
				return err
			}
		}
		if c.tryAdd(n) {
			return nil
		}
		done, err = t.addLocked(c, n)
	}
	return err
}

func (t *table[K]) insert(lent K) (*cell[K], error) {
	key, spelled, err := t.spelling.own(lent)
	if err != nil {
		return nil, err
	}
	c := &cell[K]{key: key, spelled: spelled}
	c.first.Store(shut)
	c, found := t.cells.LoadOrStore(key, c)
	if !found {
		t.known.Add(int64(weight(spelled)))
	}
	return c, nil
}

// addLocked is not done if the cell has left the table since it was found.
func (t *table[K]) addLocked(c *cell[K], n int64) (done bool, err error) {
	c.lock()
	defer c.unlock()
	switch {
	case c.dropped:
		return false, nil
	case !c.fits(n):
		return true, ErrOverflow
	case !c.queued:
		if err := t.admit(c); err != nil {
			t.trim(c)
			return true, err
		}
	}
	c.sum, c.used = c.sum+n, true
	return true, nil
}

// admit queues a cell for an add. It looks at closed again under the lock, so Shutdown sends every add that got nil.
func (t *table[K]) admit(c *cell[K]) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed.Load() {
		return ErrClosed
	}
	if !c.waiting() {
		if t.load+weight(c.spelled) > t.bound {
			return ErrFull
		}
		t.load += weight(c.spelled)
	}
	t.push(c)
	return nil
}

func (t *table[K]) push(c *cell[K]) {
	if t.head == nil {
		t.head = c
	} else {
		t.tail.next = c
	}
	t.tail, c.queued = c, true
	t.queued++
}

// take makes the sum of the queue's first cell the part of a send that is at the given place. It returns nil if that
// sum is zero. Only the sender calls it, and no more often than length says.
func (t *table[K]) take(seq uint64, at int) (*cell[K], int64) {
	t.mu.Lock()
	c := t.head
	if t.head, c.next = c.next, nil; t.head == nil {
		t.tail = nil
	}
	t.queued--
	t.mu.Unlock()

	c.lock()
	defer c.unlock()
	c.widen()
	if c.queued = false; c.sum == 0 {
		t.release(c)
		return nil, 0
	}
	c.earlier, c.last, c.sum, c.flying = c.last.seq, share{seq, at, c.sum}, 0, true
	return c, c.last.delta
}

// settle ends a cell's part in a send. A delta that Redis refused waits for the next.
func (t *table[K]) settle(c *cell[K], refused bool) {
	c.lock()
	defer c.unlock()
	c.flying = false
	if refused {
		c.sum, c.last.delta = c.sum+c.last.delta, 0
	}
	switch {
	case c.queued:
	case refused:
		t.mu.Lock()
		t.push(c)
		t.mu.Unlock()
	default:
		t.release(c)
	}
}

func (t *table[K]) release(c *cell[K]) {
	t.mu.Lock()
	t.load -= weight(c.spelled)
	t.mu.Unlock()
	t.trim(c)
}

// trim keeps idle cells to the same bound as waiting ones.
func (t *table[K]) trim(c *cell[K]) {
	if t.known.Load() > int64(t.bound) {
		t.dropIfIdle(c)
	}
}

func (t *table[K]) dropIfIdle(c *cell[K]) {
	if !c.waiting() && !c.dropped {
		c.dropped = true
		t.cells.Delete(c.key)
		t.known.Add(-int64(weight(c.spelled)))
	}
}

// run forgets the keys that are no longer added to.
func (t *table[K]) run(ctx context.Context, every time.Duration) {
	for tasks.Sleep(ctx, every) {
		for _, c := range t.cells.Range {
			c.lock()
			if !c.used {
				t.dropIfIdle(c)
			}
			c.used = c.waiting()
			c.unlock()
		}
	}
}

func (t *table[K]) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed.Store(true)
}

func (t *table[K]) length() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.queued
}

func (t *table[K]) waiting() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.load
}
