// Package local holds an instance's own copies, and decides whether each may still be served. It is a building
// block of package tiered, and knows nothing of Redis.
package local

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/puzpuzpuz/xsync/v4"

	"github.com/nearcache/nearcache/internal/mono"
)

const (
	// ristrettoBytes is its write buffer and empty shards.
	ristrettoBytes = 300 << 10
	// bookkeepingBytes is what a copy costs in ristretto's three maps and in the index, at their usual load.
	bookkeepingBytes = 220
)

// Tier is the memory that all of an instance's caches share. Ristretto decides which copies stay; a table in front
// of it serves the ones in use without a lock.
type Tier struct {
	table        atomic.Pointer[table]
	maxStaleness time.Duration
	vouched      atomic.Int64
	epoch        atomic.Uint64 // counts drops of more than one key, so that most hits need not look at stripes
	stripes      [kindMask + 1]stripes

	_       [64]byte // what follows is written often, and must not share a cache line with what every hit reads
	seq     atomic.Int64
	bytes   atomic.Int64 // of the copies in the index
	copies  atomic.Int64
	backlog atomic.Int64 // bytes of copies replaced while in ristretto's buffer, since it was last waited for
	shelves atomic.Uint32
	buckets int64 // that the table may grow to
	fixed   int64
	room    int64
	index   index

	mu    *xsync.RBMutex // guards store against Close, which ristretto does not
	store *ristretto.Cache[uint64, *header]
}

// New returns a Tier that takes about budget bytes at most, tables included.
func New(budget int64, maxStaleness time.Duration) *Tier {
	t := &Tier{
		buckets:      powerOfTwo(budget/1024, 64, 1<<20),
		maxStaleness: maxStaleness,
		mu:           xsync.NewRBMutex(),
	}
	t.table.Store(new(make(table, 64)))
	width := powerOfTwo(budget/1024, 1024, 1<<15)
	t.stripes = [...]stripes{
		kindKey: make(stripes, width), kindGroup: make(stripes, width), kindCache: make(stripes, 1024), Everything: make(stripes, 1),
	}
	counters := powerOfTwo(budget/128, 1024, 1<<24)
	t.fixed = ristrettoBytes + bucketBytes*t.buckets + 8*2*width + 4*counters
	t.room = max(budget-t.fixed, budget/2, 1)
	var err error
	t.store, err = ristretto.NewCache(&ristretto.Config[uint64, *header]{
		NumCounters:        counters,
		MaxCost:            t.room,
		BufferItems:        64,
		IgnoreInternalCost: true,
		KeyToHash:          func(hash uint64) (uint64, uint64) { return hash, 0 },
		OnExit:             t.release,
		// An update skips the buffer, so the Del that is still in it would delete the new copy.
		ShouldUpdate: func(c, _ *header) bool { return !c.behindDel },
	})
	if err != nil {
		panic(err) // only for a size that is not positive
	}
	return t
}

func powerOfTwo(n, least, most int64) int64 {
	return 1 << (bits.Len64(uint64(min(max(n, least), most))) - 1)
}

// Bytes is the heap that the tier takes now.
func (t *Tier) Bytes() int64 { return t.fixed + t.bytes.Load() }

// Close drops every copy. Other methods stay safe to call, and keep nothing.
func (t *Tier) Close() {
	t.Drop(Everything)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.store.Close()
	t.store = nil
}

// find returns a shelf's copy with this hash, if that may be served now. It has no type parameters, because generic
// code is compiled in the user's package, where this one's helpers would not be inlined.
func (t *Tier) find(hash uint64, shelf uint32) (*header, mono.Time) {
	b := t.table.Load().bucket(hash)
	c := b.find(hash)
	if c == nil {
		c = t.lookup(hash, b)
	}
	// The clock is read on every hit: a cached one would serve old values after a stall. Reading it waits for all
	// loads from memory, so it comes after ours, which then overlap the caller's.
	now := mono.Now()
	if c != nil && c.shelf == shelf && t.alive(c, now) && (t.checked(c) || t.recheck(c)) { // servable, without the call
		return c, now
	}
	return nil, now
}

// lookup asks ristretto, whose admission policy counts that as a read. What it finds goes back into b, if b is not nil.
func (t *Tier) lookup(hash uint64, b *bucket) *header {
	token := t.mu.RLock()
	defer t.mu.RUnlock(token)
	c, _ := t.store.Get(hash)
	if c != nil && b != nil {
		b.add(c, t.spare)
	}
	return c
}

func (t *Tier) keep(c *header, life time.Duration) bool {
	token := t.mu.RLock()
	defer t.mu.RUnlock(token)
	// Ristretto evicts in the background. If it falls behind, its buffer would hold any amount.
	if t.store == nil || c.cost > t.room || t.bytes.Load() > t.room+t.room/16 {
		return false
	}
	old, added := t.index.add(c, func(old *header) bool {
		// Readers that shared a trip to Redis all bring the same value.
		redundant := old != nil && old.hash == c.hash && old.keptAt >= c.ticket.at() && t.servable(old, c.keptAt)
		return !redundant && t.Valid(c.ticket, c.mark)
	})
	if !added {
		return false
	}
	t.bytes.Add(c.cost)
	if old != nil {
		// Without Del, ristretto would keep the old copy if it is still buffered, and let a larger one break the budget.
		t.store.Del(old.hash)
		c.behindDel = !old.released.Load()
		t.release(old)
	}
	inTable := t.grownFor(t.copies.Add(1)).bucket(c.hash).add(c, t.spare)
	if !t.store.SetWithTTL(c.hash, c, c.cost, life) {
		t.release(c)
		return false
	}
	// Outside the table, a copy is found only once it has left ristretto's buffer, which also keeps replaced ones alive.
	// Waiting is the last resort, since ristretto's goroutine may be busy sweeping expired copies.
	if backedUp := c.behindDel && t.backlog.Add(old.cost) > t.room/16; backedUp || !inTable {
		t.store.Wait()
		t.backlog.Store(0)
	}
	return true
}

// spare needs t.mu. It reports whether the table can do without c: ristretto has it, or it is of no more use.
func (t *Tier) spare(c *header) bool {
	_, stored := t.store.GetTTL(c.hash) // unlike Get, it counts as no read
	return stored || int64(mono.Now()) >= c.expires.Load()
}

// release forgets a copy. It is killed first, since Drop cannot reach it once it has left the index.
func (t *Tier) release(c *header) {
	if c == nil || c.released.Swap(true) {
		return
	}
	c.kill()
	t.index.remove(c)
	t.table.Load().bucket(c.hash).remove(c)
	t.bytes.Add(-c.cost)
	t.copies.Add(-1)
}

// grownFor needs t.mu. It returns the table, doubled if so many copies need that. The new one is in use before it is
// filled, or a copy released meanwhile would stay in it.
func (t *Tier) grownFor(copies int64) *table {
	old := t.table.Load()
	if buckets := int64(len(*old)); copies > perBucket*buckets && buckets < t.buckets {
		if larger := make(table, 2*buckets); t.table.CompareAndSwap(old, &larger) {
			larger.addAll(*old, t.spare)
		}
	}
	return t.table.Load()
}

// Info describes a copy without its value.
type Info struct {
	Version  int64
	NotFound bool
	Bytes    int64
	Expires  mono.Raw
}

// Inspect describes the copy with this mark, if there is one that would be served.
func (t *Tier) Inspect(m Mark, now mono.Raw) (Info, bool) {
	c := t.index.find(m)
	if c == nil || !t.servable(c, mono.Time(now)) {
		return Info{}, false
	}
	return Info{Version: c.version, NotFound: c.notFound, Bytes: c.cost, Expires: mono.Raw(c.expires.Load())}, true
}
