package local

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// bookkeepingBytes is what a copy takes in the table and the index.
const bookkeepingBytes = 25

// Tier is the memory that all of an instance's caches share. It is safe for concurrent use.
type Tier struct {
	table        atomic.Pointer[table]
	maxStaleness time.Duration
	vouched      atomic.Int64
	leased       atomic.Int64
	epoch        atomic.Uint64 // counts drops of more than one key, so that most hits need not look at stripes
	stripes      [keys.Everything + 1]stripes

	_          [64]byte // what follows is written often, and must not share a cache line with what every hit reads
	seq        atomic.Int64
	bytes      atomic.Int64 // as of the last unlock
	crowded    atomic.Bool  // likewise
	budget     int64
	ownBytes   int64 // of the Tier and its stripes
	groups     recentGroups
	index      index
	dependents dependents

	misfit     chan struct{} // asks upkeep for a new store
	stopUpkeep func()

	mu     sync.Mutex // guards what follows, and changes to the table. Neither a hit nor a drop takes it.
	store  *store     // nil once closed
	moving bool       // copies to a new store
	window window
	ghosts ghosts
	copies int
	suited int // the number of copies that the store and the ghosts were made for
	caches uint32
	fixed  int64 // the bytes of all but the copies
	room   int64 // for copies
	hand   int   // the bucket that was last swept

	balance balance
}

// New returns a Tier that takes about budget bytes at most, tables included.
func New(budget int64, maxStaleness time.Duration) *Tier {
	t := &Tier{budget: budget, maxStaleness: maxStaleness, balance: balance{windowShare: leastWindow}, misfit: make(chan struct{}, 1)}
	t.table.Store(newTable(0))
	width := powerOfTwo(budget/4096, 1024, 1<<15)
	t.stripes = [...]stripes{
		keys.KindKey: make(stripes, width), keys.KindGroup: make(stripes, width), keys.KindCache: make(stripes, 1024), keys.Everything: make(stripes, 1),
	}
	t.ownBytes = int64(unsafe.Sizeof(*t)) + 8*(2*width+1024)
	t.setStore(int(min(budget/512, 4096))) // a guess, until memory runs short
	t.bytes.Store(t.fixed)

	closing, stop := context.WithCancel(context.Background())
	var upkeep sync.WaitGroup
	upkeep.Go(func() { t.upkeep(closing) })
	t.stopUpkeep = func() { stop(); upkeep.Wait() }
	return t
}

func (t *Tier) addCache() (id uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.caches++
	if t.store != nil {
		t.findRoom()
	}
	return t.caches
}

// Bytes is the heap that the tier takes now.
func (t *Tier) Bytes() int64 { return t.bytes.Load() }

// Crowded reports whether the tier is full, and the copies of new keys have lately gone unread, as in a scan. Another is then
// not worth making, though Put would take it.
func (t *Tier) Crowded() bool { return t.crowded.Load() }

// unlock is for those who may have changed what the tier takes. Bytes then need not wait for the lock.
func (t *Tier) unlock() {
	if t.store != nil {
		t.bytes.Store(t.fixed + t.used() + t.dependents.sharedBytes.Load())
		t.crowded.Store(t.balance.scanning() && t.used() > t.room-t.room/8)
	}
	t.mu.Unlock()
}

// Close drops every copy. Other methods stay safe to call, and keep nothing.
func (t *Tier) Close() {
	t.Drop(keys.Everything)
	t.stopUpkeep()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.store == nil {
		return
	}
	t.store.close()
	t.store, t.window, t.ghosts = nil, window{}, ghosts{}
	t.table.Store(newTable(0))
	t.index.clear()
	t.dependents.clear()
	t.bytes.Store(t.fixed)
}

// find returns a cache's copy with this hash, if that may be served now. It has no type parameters, because generic
// code is compiled in the user's package, where this one's helpers would not be inlined.
func (t *Tier) find(hash uint64, cache uint32, trust Trust) (*header, mono.Time) {
	tb := t.table.Load()
	c := tb.buckets[tb.home(hash)].find(hash) // the usual case, without the call
	if c == nil {
		c = tb.find(hash)
	}
	// The clock is read on every hit: a cached one would serve old values after a stall. Reading it waits for all
	// loads from memory, so it comes after ours, which then overlap the caller's.
	now := mono.Now()
	if c == nil || c.cache != cache {
		return nil, now
	}
	// This is servable, without the call. The usual hit does not look at its ticket.
	trusted := !trust.Strict && t.Vouched(now) || now < t.trustedUntil(c, trust)
	if trusted && int64(now) < c.expires.Load() && (t.checked(c) || t.recheck(c)) && (c.is(wasHit) || c.noteHit(now)) {
		return c, now
	}
	return nil, now
}

func (t *Tier) keep(c *header, trust Trust, now mono.Time) bool {
	kept, resized := t.add(c, trust, now)
	t.fill(resized)
	return kept
}

// add returns a table for the caller to fill, if it has begun a new one.
func (t *Tier) add(c *header, trust Trust, now mono.Time) (kept bool, resized *table) {
	t.mu.Lock()
	defer t.unlock()
	if t.store == nil || c.storeCost() > t.room-t.share(leastWindow) {
		return false, nil
	}
	t.settleEvictions(now)
	if t.moving && t.used() > t.room+t.room/16 { // a new store does not bound what it has yet to be given
		return false, nil
	}
	old, added := t.index.add(c, func(old *header) bool {
		// Readers that shared a trip to Redis all bring the same value.
		same := old != nil && old.hash == c.hash && old.version == c.version
		redundant := same && old.keptAt() >= c.ticket.At && t.servable(old, trust, now)
		return !redundant && t.Valid(c.ticket, c.mark)
	})
	if !added {
		return false, nil
	}
	t.release(old)
	t.release(t.table.Load().find(c.hash)) // the same hash under another mark
	t.table.Load().add(c)
	t.copies++
	t.admit(c, old, now)
	if t.storeMisfits() {
		t.askForStore()
	}
	return true, t.resize()
}

// release needs t.mu. It forgets a copy, if there is one and it has not been forgotten.
func (t *Tier) release(c *header) {
	if c == nil || c.place() == 0 {
		return
	}
	if c.place() == inStore {
		t.store.cache.Del(c.hash)
	}
	t.forget(c)
}

// releaseIfEnded needs t.mu. A copy that only lacks vouching has not ended.
func (t *Tier) releaseIfEnded(c *header, now mono.Time) bool {
	ended := c.end() <= now || !t.checked(c) && !t.recheck(c)
	if ended {
		t.release(c)
	}
	return ended
}

// forget is release for a copy that ristretto does not have. It is killed first, since Drop cannot reach it once it
// has left the index.
func (t *Tier) forget(c *header) {
	t.move(c, 0)
	c.kill()
	t.index.remove(c)
	if c.is(dependent) {
		t.dependents.remove(c)
	}
	t.table.Load().remove(c)
	t.copies--
}
