package loads

import (
	"context"
	"sync/atomic"
	"time"
)

// call is what a loader's context says of the loader call that it serves.
type call struct {
	parent  *call // whose loader started this one
	limiter *Limiter
	waiter  *waiter
	keys    []string
	primary bool
	heeded  *atomic.Bool  // of its batch; nil if it has none
	lent    chan struct{} // full while another call runs on its permit, and once it has given that up
	ended   atomic.Bool
	life    atomic.Pointer[time.Duration] // nil unless its loader has chosen one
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

// Within returns ctx for a load that the loader of caller, if there is one, has asked for.
func Within(ctx, caller context.Context) context.Context { return withCall(ctx, callOf(caller)) }

// Uncapped returns the context for a loader call that takes no permit, and runs on its caller's goroutine.
func (l *Limiter) Uncapped(ctx context.Context, keys []string, primary bool) (_ context.Context, end func()) {
	c := &call{parent: callOf(ctx), limiter: l, waiter: new(waiter), keys: keys, primary: primary, lent: make(chan struct{}, 1)}
	if c.parent != nil {
		c.waiter = c.parent.waiter
	}
	return withCall(ctx, c), func() { c.ended.Store(true) }
}

// NeedsPrimary reports whether ctx is that of a loader which should not read a replica.
func NeedsPrimary(ctx context.Context) bool {
	c := callOf(ctx)
	return c != nil && c.primary
}

// Heed notes that the loader of ctx, which needs the primary, has been told so.
func Heed(ctx context.Context) {
	if c := callOf(ctx); c != nil && c.heeded != nil {
		c.heeded.Store(true)
	}
}

// ChooseLife notes the TTL of what the loader of ctx returns. It does nothing outside a loader.
func ChooseLife(ctx context.Context, life time.Duration) {
	if c := callOf(ctx); c != nil {
		c.life.Store(&life)
	}
}

// ChosenLife is nil unless the loader of ctx has called ChooseLife.
func ChosenLife(ctx context.Context) *time.Duration {
	if c := callOf(ctx); c != nil {
		return c.life.Load()
	}
	return nil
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
	c.limiter.reads.LoadOrStore(wanted, struct{}{})
	return wanted.waitsFor(c.limiter, map[*Limiter]bool{})
}
