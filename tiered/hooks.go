package tiered

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/logs"
)

// Hooks observe a Client. Any may be nil. None is called on a local hit, and none may block. A panic in
// one is logged.
type Hooks struct {
	// Start is called as a Redis read, a loader call or a write begins; the function that it returns, as that ends.
	// A loader gets the context returned. A load that finds nothing ends with ErrNotFound.
	Start func(ctx context.Context, op Operation) (context.Context, func(error))
	// Heard is called for each message from another instance, with the time since Redis published it.
	Heard func(delay time.Duration)
	// Shared is called for each local copy that callers will share, in a cache with CacheOptions.Shared. intact, which
	// is slow, says whether the copy is still as it was decoded. It is meant for tests.
	Shared func(cache, redisKey string, intact func() bool)
}

// Operation is what [Hooks.Start] is told of.
type Operation struct {
	Kind  OperationKind
	Cache string // empty for DropTenant, and for a Tx of several caches
	Keys  int
}

// OperationKind says what an [Operation] does.
type OperationKind int

const (
	OperationRead  OperationKind = iota + 1 // asks Redis for records or their leases
	OperationLoad                           // calls a loader
	OperationWrite                          // invalidates
)

func (k OperationKind) String() string { return enumName(int(k), "none", "read", "load", "write") }

// Observe adds hooks, at any time, until stop is called. Several may be attached.
func (c *Client) Observe(hooks Hooks) (stop func()) { return c.service.hooks.add(hooks.guarded(c.log)) }

// guarded keeps a hook's panic from the library's goroutines, and from the reads that share their work.
func (h Hooks) guarded(log *logs.Logger) *Hooks {
	call := func(name string, hook func()) {
		if err := guard.Call("Hooks."+name, hook); err != nil {
			log.Warn("a hook failed", slog.String("hook", name), err)
		}
	}
	var guarded Hooks
	if h.Start != nil {
		guarded.Start = func(ctx context.Context, op Operation) (context.Context, func(error)) {
			var inner context.Context
			var end func(error)
			if call("Start", func() { inner, end = h.Start(ctx, op) }); inner != nil {
				ctx = inner
			}
			if end == nil {
				return ctx, nil
			}
			return ctx, func(err error) { call("Start", func() { end(err) }) }
		}
	}
	if h.Heard != nil {
		guarded.Heard = func(delay time.Duration) { call("Heard", func() { h.Heard(delay) }) }
	}
	if h.Shared != nil {
		guarded.Shared = func(cache, redisKey string, intact func() bool) {
			call("Shared", func() { h.Shared(cache, redisKey, intact) })
		}
	}
	return &guarded
}

func ignore(error) {}

// observers is the Hooks that are attached.
type observers struct{ watchers[*Hooks] }

func (o *observers) startWrite(ctx context.Context, cache string, keys int) (context.Context, func(error)) {
	return o.start(ctx, Operation{OperationWrite, cache, keys})
}

func (o *observers) start(ctx context.Context, op Operation) (context.Context, func(error)) {
	end := ignore
	for _, hooks := range o.all() {
		if hooks.Start == nil {
			continue
		}
		inner, endInner := hooks.Start(ctx, op)
		if ctx = inner; endInner != nil {
			endOuter := end
			end = func(err error) { endInner(err); endOuter(err) }
		}
	}
	return ctx, end
}

// watchers is a list that is read without a lock, and seldom changed.
type watchers[T comparable] struct {
	mu   sync.Mutex // orders changes
	list atomic.Pointer[[]T]
}

func (w *watchers[T]) all() []T {
	if list := w.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (w *watchers[T]) add(item T) (remove func()) {
	w.change(func(list []T) []T { return append(list, item) })
	return func() {
		w.change(func(list []T) []T { return slices.DeleteFunc(list, func(other T) bool { return other == item }) })
	}
}

func (w *watchers[T]) change(edit func([]T) []T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.list.Store(new(edit(slices.Clone(w.all()))))
}
