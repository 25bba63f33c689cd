package loads

import (
	"context"
	"slices"
	"sync/atomic"
)

// call is what a loader's context says of the loader call that it serves.
type call struct {
	parent  *call // whose loader started this one
	limiter *Limiter
	keys    []string
	primary bool
	lent    chan struct{} // full while another call runs on its permit, and once it has given that up
	ended   atomic.Bool
}

type callKey struct{}

func withCall(ctx context.Context, c *call) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

// callOf is nil outside a loader.
func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// Outside returns a context for work that no loader waits for, although one may have caused it.
func Outside(ctx context.Context) context.Context { return withCall(ctx, nil) }

// Unlimited returns a context for a call that takes no permit.
func Unlimited(ctx context.Context, primary bool) context.Context {
	return withCall(ctx, &call{limiter: NewLimiter(1), primary: primary, lent: make(chan struct{}, 1)})
}

// NeedsPrimary reports whether ctx is that of a loader which should not read a replica.
func NeedsPrimary(ctx context.Context) bool {
	c := callOf(ctx)
	return c != nil && c.primary
}

// Loading reports whether ctx is that of a loader of key, or of one that such a loader waits for.
func (l *Limiter) Loading(ctx context.Context, key string) bool {
	for c := callOf(ctx); c != nil && !c.ended.Load(); c = c.parent {
		if c.limiter == l && slices.Contains(c.keys, key) {
			return true
		}
	}
	return false
}

// vacate releases the call's permit, once no other call runs on it.
func (c *call) vacate(release func()) {
	select {
	case c.lent <- struct{}{}:
		release()
	default:
		go func() {
			c.lent <- struct{}{}
			release()
		}()
	}
}

// mustLend reports whether waiting for a permit of wanted could deadlock: that is, whether caches' loaders read each
// other in a ring, or a cache's read itself. The wait is recorded before the ring is looked for, so whoever closes a
// ring sees it.
func (c *call) mustLend(wanted *Limiter) bool {
	if c == nil || c.ended.Load() {
		return false
	}
	c.limiter.reads.LoadOrStore(wanted, struct{}{})
	return wanted.waitsFor(c.limiter, map[*Limiter]bool{})
}
