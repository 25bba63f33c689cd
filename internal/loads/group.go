// Package loads lets the reads of one cache share loads, and caps the loader calls that those make.
//
// A load is one key's trip to the origin. A batch is the loads that share a loader call.
package loads

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/local"
)

// Options is what a Group needs to know of its cache.
type Options struct {
	Limiter *Limiter
	Timeout time.Duration // of a batch, its wait for a permit included

	Strict       bool // AdmitNone
	MaxStaleness time.Duration
	Tier         *local.Tier
}

// Load is one key's trip to the origin. T is what the cache keeps with it.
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
	// Plan describes the load that the ith Want starts.
	Plan(i int) (Terms, T)
	// Context is a new batch's. It must not end with the call.
	Context() context.Context
	// Load gives each of the batch's loads its result. permit is nil if none came in time.
	Load(ctx context.Context, b *Batch[T], permit *Permit)
	// Store follows Load, while the waiters take their results.
	Store(b *Batch[T])
}

// Group is a cache's loads under way. A key has several when a write came between their starts.
type Group[T any] struct {
	opts Options

	mu    sync.Mutex // guards byKey, and what Batch says it does
	byKey map[string][]*Load[T]
}

// NewGroup returns an empty Group.
func NewGroup[T any](opts Options) *Group[T] {
	return &Group[T]{opts: opts, byKey: map[string][]*Load[T]{}}
}

// Enter returns, for each want, the load that it has joined or started, or nil. Each must be passed to Leave. New
// loads go into batches of at most batchSize.
func (g *Group[T]) Enter(wants []Want, batchSize int, work Work[T]) []*Load[T] {
	entered := make([]*Load[T], len(wants))
	var batches []*Batch[T]
	g.mu.Lock()
	for i := range wants {
		w := &wants[i]
		others := g.byKey[w.Key]
		var l *Load[T]
		if at := slices.IndexFunc(others, func(l *Load[T]) bool { return g.opts.mayJoin(w, &l.Terms, l.Batch.progress()) }); at >= 0 {
			l = others[at]
		} else if w.mayStart(len(others)) {
			if len(batches) == 0 || len(batches[len(batches)-1].Loads) == batchSize {
				batches = append(batches, newBatch[T](work.Context(), &g.opts))
			}
			l = &Load[T]{Key: w.Key}
			l.Terms, l.Data = work.Plan(i)
			batches[len(batches)-1].add(l)
			g.byKey[w.Key] = append(others, l)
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
	for _, b := range batches {
		// A free permit is taken now, so that a caller who gives up at once does not abandon the batch.
		permit := g.opts.Limiter.TryAcquire()
		if permit != nil {
			close(b.permitted)
		}
		g.opts.Limiter.goTracked(func() { g.run(b, permit, work) })
	}
	return entered
}

func (g *Group[T]) run(b *Batch[T], permit *Permit, work Work[T]) {
	defer b.cancel()
	defer context.AfterFunc(g.opts.Limiter.tasks.Context(), func() { g.changeWaiters(b, 0) })()
	if permit == nil {
		permit = b.awaitPermit()
	}
	defer close(b.stored)
	defer g.remove(b)
	b.load(permit, work)
	work.Store(b)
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

func (g *Group[T]) remove(b *Batch[T]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, l := range b.Loads {
		if g.byKey[l.Key] = slices.DeleteFunc(g.byKey[l.Key], func(other *Load[T]) bool { return other == l }); len(g.byKey[l.Key]) == 0 {
			delete(g.byKey, l.Key)
		}
	}
}
