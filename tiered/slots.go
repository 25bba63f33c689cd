package tiered

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"
)

// slots caps a cache's loader calls.
type slots struct {
	taken chan struct{}
	// reads holds the caches that this one's loaders have been seen to wait for.
	reads *xsync.Map[*slots, struct{}]
}

func newSlots(n int) *slots {
	return &slots{taken: make(chan struct{}, n), reads: xsync.NewMap[*slots, struct{}]()}
}

func (s *slots) tryAcquire() bool {
	select {
	case s.taken <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s *slots) release() { <-s.taken }

// waitsFor reports whether a slot of s may be held by something that waits for a slot of other.
func (s *slots) waitsFor(other *slots, seen map[*slots]bool) bool {
	if s == other {
		return true
	}
	seen[s] = true
	for next := range s.reads.Range {
		if !seen[next] && next.waitsFor(other, seen) {
			return true
		}
	}
	return false
}

// load is what a loader's context says of the call that it serves.
type load struct {
	parent  *load // whose loader started this one
	slots   *slots
	keys    []string
	primary bool
	lent    chan struct{} // full while another load runs in its slot, and once it has left the slot
	ended   atomic.Bool
}

// vacate releases the load's slot, once no other load runs in it.
func (l *load) vacate(release func()) {
	select {
	case l.lent <- struct{}{}:
		release()
	default:
		go func() {
			l.lent <- struct{}{}
			release()
		}()
	}
}

type loadKey struct{}

func withLoad(ctx context.Context, l *load) context.Context {
	return context.WithValue(ctx, loadKey{}, l)
}

// loadOf is nil outside a loader.
func loadOf(ctx context.Context) *load {
	l, _ := ctx.Value(loadKey{}).(*load)
	return l
}

// NeedsPrimary tells a loader that a replica may be too old for this load: one of its keys was invalidated
// within FenceTTL, by any kind of write, or GetAtLeast came up short.
func NeedsPrimary(ctx context.Context) bool {
	l := loadOf(ctx)
	return l != nil && l.primary
}

// includes reports whether this load, or one that waits for it, is of the given key.
func (l *load) includes(cache *slots, key string) bool {
	for ; l != nil && !l.ended.Load(); l = l.parent {
		if l.slots == cache && slices.Contains(l.keys, key) {
			return true
		}
	}
	return false
}

// lender returns the slot that this load can lend to one that it waits for, if waiting for one of wanted could
// deadlock: that is, if caches' loaders read each other in a ring, or a cache's read itself. The wait is recorded
// before the ring is looked for, so whoever closes a ring sees it.
func (l *load) lender(wanted *slots) chan struct{} {
	if l == nil || l.ended.Load() {
		return nil
	}
	l.slots.reads.LoadOrStore(wanted, struct{}{})
	if wanted.waitsFor(l.slots, map[*slots]bool{}) {
		return l.lent
	}
	return nil
}
