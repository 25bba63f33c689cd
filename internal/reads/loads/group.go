// Package loads lets the reads of one cache share loads, and caps the loader calls that those make.
//
// A load is one key's trip to the origin. A batch is the loads that share a loader call.
//
// Invariants:
//   - No read joins a load that began before a write which that read follows; join.go decides.
//   - A loader holds its permit until it returns, even after its timeout, so no more run than MaxLoads allows.
//   - Every lease that a load is given ends with that load, by a fill or by being freed.
//   - Loaders that wait for each other get an error or lend their permits, and never deadlock.
package loads

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/local"
)

// maxPerKey is how many loaders may run for one key. With fewer, the reads of a key that is written all the time
// would wait for the end of one load before the start of theirs.
const maxPerKey = 4

// Options is what a Group needs to know of its cache.
type Options struct {
	Limiter *Limiter
	Timeout time.Duration // of a batch, its wait for a permit included

	MaxStaleness time.Duration
	Tier         *local.Tier
}

// Load is one key's trip to the origin. T is what the cache keeps with it. Until its loader is called, a read that
// joins it may change Terms and Data.
type Load[T any] struct {
	Key string
	Terms
	Data  T
	Batch *Batch[T]

	keep atomic.Bool
}

// Keep reports whether some read that shares the load has earned a local copy.
func (l *Load[T]) Keep() bool { return l.keep.Load() }

// Work is the cache's side of the loads that one call starts.
type Work[T any] interface {
	// Data is for a load that runs under the ith Want's terms.
	Data(i int) T
	// Context is a new batch's. It must not end with the call.
	Context() context.Context
	// Load gives each of the batch's loads its result. permit is nil if none came in time.
	Load(ctx context.Context, b *Batch[T], permit *Permit)
	// Store follows Load, while the waiters take their results.
	Store(b *Batch[T])
}

// Group is a cache's loads under way.
type Group[T any] struct {
	opts   Options
	perKey int

	mu   sync.Mutex // guards keys, and what Batch says it does
	keys map[string]*keyLoads[T]
}

// keyLoads is one key's loads. It has several when a write came between their starts, but seldom more than one that
// has not begun, since any read but a wary one may join that.
type keyLoads[T any] struct {
	loads   []*Load[T]
	running []*Batch[T]   // whose loaders have not returned, even if they have timed out
	freed   chan struct{} // if not nil, closed when one returns
}

// blockers is the loaders that keep a key from having another; zero if it has room. Keys with the same get room together.
type blockers[T any] [maxPerKey]*Batch[T]

func (k *keyLoads[T]) blockers(perKey int) (by blockers[T]) {
	if len(k.running) >= perKey {
		copy(by[:], k.running)
	}
	return by
}

// NewGroup returns an empty Group.
func NewGroup[T any](opts Options) *Group[T] {
	return &Group[T]{opts: opts, perKey: min(maxPerKey, max(cap(opts.Limiter.taken)/2, 1)), keys: map[string]*keyLoads[T]{}}
}

// Enter returns, for each want, the load that it has joined or started, or nil. Each must be passed to Leave. New
// loads go into batches of at most batchSize.
func (g *Group[T]) Enter(wants []Want, batchSize int, work Work[T]) []*Load[T] {
	entered := make([]*Load[T], len(wants))
	var ready, queued []*Batch[T]
	// A batch waits until all its keys have room, and so do all reads of those keys. So a key whose loaders hang shares
	// one only with keys that wait for the same loaders.
	filling := map[blockers[T]]*Batch[T]{}
	g.mu.Lock()
	for i := range wants {
		w, k := &wants[i], g.keys[wants[i].Key]
		if k == nil {
			k = new(keyLoads[T])
		}
		var l *Load[T]
		if at := slices.IndexFunc(k.loads, func(l *Load[T]) bool { return g.opts.mayJoin(w, &l.Terms, l.Batch.progress()) }); at >= 0 {
			if l = k.loads[at]; l.Batch.began == 0 && l.merge(w) {
				l.Data = work.Data(i)
			}
		} else if w.mayStart(len(k.loads)) {
			by := k.blockers(g.perKey)
			if b := filling[by]; b == nil || len(b.Loads) == batchSize {
				if filling[by] = newBatch[T](work.Context(), &g.opts); by[0] == nil {
					ready = append(ready, filling[by])
				} else {
					queued = append(queued, filling[by])
				}
			}
			l = &Load[T]{Key: w.Key, Terms: w.Terms, Data: work.Data(i), Batch: filling[by]}
			w.Started = true
			l.Batch.Loads, k.loads, g.keys[w.Key] = append(l.Batch.Loads, l), append(k.loads, l), k
		} else {
			continue
		}
		if w.Keep {
			l.keep.Store(true)
		}
		l.Batch.waiters++
		entered[i] = l
	}
	g.mu.Unlock()
	for _, b := range ready {
		// A free permit is taken now, so that a caller who gives up at once does not abandon the batch.
		g.start(b, g.opts.Limiter.TryAcquire(), work)
	}
	for _, b := range queued {
		g.start(b, nil, work)
	}
	return entered
}

func (g *Group[T]) start(b *Batch[T], permit *Permit, work Work[T]) {
	if permit != nil {
		close(b.permitted)
	}
	g.opts.Limiter.goTracked(func() {
		defer b.cancel()
		defer context.AfterFunc(g.opts.Limiter.tasks.Context(), func() { g.changeWaiters(b, 0) })()
		if permit == nil && g.awaitRoom(b) {
			permit = b.awaitPermit()
		}
		defer close(b.stored)
		defer g.remove(b)
		b.load(g.begin(b, permit), work)
		work.Store(b)
	})
}

// awaitRoom waits until none of the batch's keys has too many loaders, and reports whether that came in time.
func (g *Group[T]) awaitRoom(b *Batch[T]) bool {
	for _, l := range b.Loads {
		for freed := g.whenFreed(l.Key); freed != nil; freed = g.whenFreed(l.Key) {
			select {
			case <-freed:
			case <-b.ctx.Done():
				return false
			}
		}
	}
	return true
}

// whenFreed is nil if the key has room.
func (g *Group[T]) whenFreed(key string) <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	k := g.keys[key]
	if len(k.running) < g.perKey {
		return nil
	}
	if k.freed == nil {
		k.freed = make(chan struct{})
	}
	return k.freed
}

// begin fixes the batch's terms, and counts its loader against its keys until the permit is released.
func (g *Group[T]) begin(b *Batch[T], permit *Permit) *Permit {
	g.mu.Lock()
	defer g.mu.Unlock()
	b.began = mono.Now()
	for _, l := range b.Loads {
		b.Primary, b.Online = b.Primary || l.Primary, b.Online || l.Online()
	}
	if permit == nil {
		b.abandoned = true
		return nil
	}
	for _, l := range b.Loads {
		k := g.keys[l.Key]
		k.running = append(k.running, b)
	}
	return &Permit{permit.limiter, func() { permit.release(); g.returned(b) }, &b.waiter, &b.heeded}
}

func (g *Group[T]) returned(b *Batch[T]) {
	g.changeKeys(b, func(k *keyLoads[T], _ *Load[T]) {
		k.running = slices.DeleteFunc(k.running, func(other *Batch[T]) bool { return other == b })
		if k.freed != nil {
			close(k.freed)
			k.freed = nil
		}
	})
}

func (g *Group[T]) remove(b *Batch[T]) {
	g.changeKeys(b, func(k *keyLoads[T], l *Load[T]) {
		k.loads = slices.DeleteFunc(k.loads, func(other *Load[T]) bool { return other == l })
	})
}

func (g *Group[T]) changeKeys(b *Batch[T], change func(*keyLoads[T], *Load[T])) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, l := range b.Loads {
		k := g.keys[l.Key]
		if change(k, l); len(k.loads) == 0 && len(k.running) == 0 {
			delete(g.keys, l.Key)
		}
	}
}

// Leave ends a read's share in a load.
func (g *Group[T]) Leave(l *Load[T]) { g.changeWaiters(l.Batch, -1) }

// changeWaiters lets a batch that has lost all its waiters go on for the cache's sake, unless it has yet to get a
// permit, or the client is closing.
func (g *Group[T]) changeWaiters(b *Batch[T], by int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	b.waiters += by
	if b.waiters == 0 && !closed(b.loaded) && (!closed(b.permitted) || g.opts.Limiter.tasks.Context().Err() != nil) {
		b.abandoned = true
		b.cancel()
	}
}
