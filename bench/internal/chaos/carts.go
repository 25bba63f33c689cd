package chaos

import (
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

// cartLife is about how long all instances add to one cart, before one of them logs it out.
const cartLife = 100 * time.Millisecond

var cartOptions = tiered.CacheOptions[string, []int64]{
	Name: "cart", Scope: tiered.ScopeGlobal, Admit: tiered.AdmitNone, TTL: sessionTTL, FenceTTL: fenceTTL,
}

// carts is the history of a cache that is written with Modify and Touch. A cart is Set once and deleted once. So one that is
// found must have every item whose Modify had returned nil, and none may be found after its Delete.
type carts struct {
	issued  atomic.Int64 // names of carts, and items
	current atomic.Pointer[cart]

	mu       sync.Mutex // guards suspects, and each cart's calls
	suspects []cartSuspect
}

type cart struct {
	name   string
	made   mono.Time
	adds   map[int64]span // that returned nil, by item
	logout span           // once it has returned nil
}

// cartSuspect is a read that missed a call, which only a failover or restore can excuse.
type cartSuspect struct {
	cart   *cart
	began  mono.Time
	what   string
	missed span
}

// shop makes one call to the current cart, and reads it back.
func (w *sessionWorker) shop(*session) {
	all, cache := &w.sessions.carts, w.home.carts
	c := all.current.Load()
	from := mono.Now()
	switch {
	case c == nil || from.Sub(c.made) > cartLife:
		next := &cart{name: strconv.FormatInt(all.issued.Add(1), 10), made: from, adds: map[int64]span{}}
		if cache.Set(w.ctx, next.name, nil) != nil || !all.current.CompareAndSwap(c, next) || c == nil {
			return
		}
		from = mono.Now()
		if cache.Delete(w.ctx, c.name) == nil {
			all.note(func() { c.logout = span{from, mono.Now()} })
		}
	case w.rng.IntN(3) == 0:
		if cache.Touch(w.ctx, c.name) == nil {
			w.counts.Touched++
		}
	default:
		item := all.issued.Add(1)
		if cache.Modify(w.ctx, c.name, func(items []int64, found bool) ([]int64, error) {
			if !found {
				return nil, tiered.ErrMiss
			}
			time.Sleep(between(w.rng, 0, 2*time.Millisecond)) // for another add, or the logout, to come between
			return append(items, item), nil
		}) == nil {
			all.note(func() { c.adds[item] = span{from, mono.Now()} })
			w.counts.Modified++
		}
	}
	began := mono.Now()
	items, err := cache.Get(w.ctx, c.name)
	if err == nil {
		all.found(c, began, items)
	} else if !errors.Is(err, tiered.ErrMiss) {
		w.checker.wrong("Get of cart %s failed: %v", c.name, err)
	}
}

func (cs *carts) note(change func()) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	change()
}

func (cs *carts) found(c *cart, began mono.Time, items []int64) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c.logout.to != 0 && c.logout.to < began {
		cs.suspects = append(cs.suspects, cartSuspect{c, began, "Delete", c.logout})
	}
	for item, add := range c.adds {
		if add.to < began && !slices.Contains(items, item) {
			cs.suspects = append(cs.suspects, cartSuspect{c, began, "Modify", add})
		}
	}
}

// judge follows the round.
func (cs *carts) judge(c *checker) {
	for _, s := range cs.suspects {
		if slices.ContainsFunc(c.losses, func(l *loss) bool { return l.from < s.missed.to && s.missed.from < l.to }) {
			c.found.Limits[SessionUndone]++
			continue
		}
		c.wrong("Get of cart %s at %s missed the %s from %s until %s", s.cart.name, c.stamp(s.began), s.what, c.stamp(s.missed.from), c.stamp(s.missed.to))
	}
}
