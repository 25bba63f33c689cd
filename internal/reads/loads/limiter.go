package loads

import (
	"context"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

// Limiter caps a cache's loader calls. Each call holds one of its permits.
type Limiter struct {
	taken chan struct{}
	tasks *tasks.Group
	// reads holds the caches that this one's loaders have been seen to wait for.
	reads *xsync.Map[*Limiter, struct{}]
}

// NewLimiter returns a Limiter with n permits. Stopping running waits for its loaders.
func NewLimiter(n int, running *tasks.Group) *Limiter {
	return &Limiter{taken: make(chan struct{}, n), tasks: running, reads: xsync.NewMap[*Limiter, struct{}]()}
}

// Permit allows one loader call, which Run makes.
type Permit struct {
	limiter *Limiter
	release func()
	// These are of the batch that it is for.
	waiter *waiter
	heeded *atomic.Bool
}

// TryAcquire returns a permit if one is free, and otherwise nil.
func (l *Limiter) TryAcquire() *Permit {
	select {
	case l.taken <- struct{}{}:
		return l.permit()
	default:
		return nil
	}
}

func (l *Limiter) permit() *Permit {
	return &Permit{limiter: l, release: func() { <-l.taken }, waiter: new(waiter)}
}

// goTracked goes on working after the client has closed, when reads go straight to the loader.
func (l *Limiter) goTracked(work func()) {
	if !l.tasks.Go(func(context.Context) { work() }) {
		go work()
	}
}

// waitsFor reports whether a permit of l may be held by something that waits for a permit of other.
func (l *Limiter) waitsFor(other *Limiter, seen map[*Limiter]bool) bool {
	if l == other {
		return true
	}
	seen[l] = true
	for next := range l.reads.Range {
		if !seen[next] && next.waitsFor(other, seen) {
			return true
		}
	}
	return false
}

// Run calls a loader of keys, and waits for it until ctx ends, which it reports as timedOut. A loader that ignores
// that keeps its permit, so a stuck origin cannot gather more calls than there are permits.
func (p *Permit) Run(ctx context.Context, keys []string, primary bool, loader func(context.Context) error) (timedOut bool, err error) {
	c := &call{parent: callOf(ctx), limiter: p.limiter, waiter: p.waiter, heeded: p.heeded, keys: keys, primary: primary, lent: make(chan struct{}, 1)}
	defer c.ended.Store(true)
	failure := make(chan error, 1)
	p.limiter.goTracked(func() {
		guard.Run("loader", func() error { return loader(withCall(ctx, c)) }, func(err error) {
			c.vacate(p.release)
			failure <- err
		})
	})
	select {
	case err := <-failure:
		return false, err
	case <-ctx.Done():
		return true, ctx.Err()
	}
}
