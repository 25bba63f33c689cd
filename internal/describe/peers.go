package describe

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// recently is how old a strict write's copy of the descriptions may be.
const recently = time.Second

// peers is what the descriptions say of how instances hear writes. It does not change once it is known.
type peers struct {
	caches     map[string]manner // by name
	strict     map[keys.CacheBits]mono.Time
	someStrict mono.Time // until when any cache is
	mixed      []manner  // the caches that some instances have as strict, and others not
	olderUntil mono.Time
}

// manner is until when a cache is described as strict, and as not.
type manner struct {
	bits                  keys.CacheBits
	strictUntil, laxUntil mono.Time
	staleness             time.Duration // the longest of those who do not have it as strict
	unstated              bool          // some of those do not say
}

// meet needs c.mu. It adds lines to the peers.
func (c *Census) meet(lines []line, now mono.Time) {
	old := c.peers.Load()
	p := &peers{caches: map[string]manner{}, strict: map[keys.CacheBits]mono.Time{}, olderUntil: old.olderUntil}
	for name, m := range old.caches {
		if now >= m.laxUntil {
			m.staleness, m.unstated = 0, false
		}
		p.caches[name] = m
	}
	maps.DeleteFunc(p.caches, func(_ string, m manner) bool { return now >= max(m.strictUntil, m.laxUntil) })
	for _, l := range lines {
		m := p.caches[asStored(l.Name)]
		if l.Strict {
			m.bits, _ = c.service.Cache(l.Name).Mark.Cache()
			m.strictUntil = max(m.strictUntil, l.until)
		} else {
			m.laxUntil, m.staleness = max(m.laxUntil, l.until), max(m.staleness, l.MaxStaleness.Duration())
			m.unstated = m.unstated || l.MaxStaleness == 0
		}
		if l.MaxStaleness == 0 {
			p.olderUntil = max(p.olderUntil, l.until)
		}
		p.caches[asStored(l.Name)] = m
	}
	for m := range maps.Values(p.caches) {
		if now >= m.strictUntil {
			continue
		}
		p.strict[m.bits], p.someStrict = max(p.strict[m.bits], m.strictUntil), max(p.someStrict, m.strictUntil)
		if now < m.laxUntil {
			p.mixed = append(p.mixed, m)
		}
	}
	c.peers.Store(p)
}

// addStrict takes in a strict cache of this instance, which stays so whatever Redis holds.
func (c *Census) addStrict(cache Cache) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.meet([]line{{cache, math.MaxInt64}}, mono.Now())
}

// Strict reports whether mark may cover a value of a cache that is described as strict.
func (c *Census) Strict(mark keys.Mark, now mono.Time) bool {
	p := c.peers.Load()
	cache, ofOne := mark.Cache()
	return now < p.someStrict && (!ofOne || now < p.strict[cache])
}

// Older reports whether some instance is of a release that does not describe its MaxStaleness.
func (c *Census) Older(now mono.Time) bool { return now < c.peers.Load().olderUntil }

// Lax is how long instances that do not have a strict cache as strict may serve what mark covers in it, or zero if there
// are none. One that does not say is taken to have the MaxStaleness assumed.
func (c *Census) Lax(mark keys.Mark, assumed time.Duration, now mono.Time) (longest time.Duration) {
	cache, ofOne := mark.Cache()
	for _, m := range c.peers.Load().mixed {
		if ofOne && m.bits != cache || now >= min(m.strictUntil, m.laxUntil) {
			continue
		}
		longest = max(longest, m.staleness)
		if m.unstated {
			longest = max(longest, assumed)
		}
	}
	return longest
}

// Refresh is Look, unless the descriptions have been read within the last second. It reports false if they are older still.
func (c *Census) Refresh(ctx context.Context, patience time.Duration) bool {
	began := mono.Now()
	recent := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.asked.Within(recently, began)
	}
	if !recent() {
		c.Look(ctx, patience)
	}
	return recent()
}

// WasNotStrict reports whether the descriptions have been read, and the last of them did not have a cache as strict.
func (c *Census) WasNotStrict(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.asked != 0 && !slices.ContainsFunc(c.lines, func(l line) bool { return l.Strict && asStored(l.Name) == asStored(name) })
}
