package local

import (
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// Trust is how long a cache's copies may be served, while no drop is heard. The zero Trust is the usual one: while the bus
// vouches, or until MaxStaleness after the copy's ticket.
type Trust struct {
	Strict bool          // only under the instance's lease
	Longer time.Duration // than usual
}

// Vouch says that every write acknowledged more than MaxStaleness before until has been dropped.
func (t *Tier) Vouch(until mono.Time) { t.vouched.Store(int64(until)) }

// Vouched reports whether copies of any age may be served now.
func (t *Tier) Vouched(now mono.Time) bool { return int64(now) < t.vouched.Load() }

// Lease says that no write to a strict cache will return before until, unless it has been dropped. Zero ends the lease.
func (t *Tier) Lease(until mono.Time) { t.leased.Store(int64(until)) }

// Leased reports whether the copies of strict caches may be served now.
func (t *Tier) Leased(now mono.Time) bool { return int64(now) < t.leased.Load() }

// servable holds the promise. The bus drops before it vouches, so vouching is read before the drops are.
func (t *Tier) servable(c *header, trust Trust, now mono.Time) bool {
	return now < t.trustedUntil(c, trust) && now < c.end() && (t.checked(c) || t.recheck(c))
}

func (t *Tier) trustedUntil(c *header, trust Trust) mono.Time {
	if trust.Strict {
		return mono.Time(t.leased.Load())
	}
	return max(mono.Time(t.vouched.Load()), c.ticket.At+mono.Time(t.maxStaleness)) + mono.Time(trust.Longer)
}

func (t *Tier) checked(c *header) bool { return c.checked.Load() == t.epoch.Load() }

// recheck looks at a copy's groups, after some group has been dropped.
func (t *Tier) recheck(c *header) bool {
	epoch := t.epoch.Load()
	if !t.Valid(c.ticket, *c.groups...) {
		c.kill()
		return false
	}
	c.checked.Store(epoch)
	return true
}

// Grounds is what a value that is built from a copy rests on.
type Grounds struct {
	Marks []keys.Mark // the copy's own
	Bases []*Basis
	Until mono.Time // when the copy ends, with no further word from the bus; never zero
}

// Grounds returns those of c.
func (s *Cache[K, V]) Grounds(c *Copy[K, V]) Grounds {
	g := Grounds{Marks: append([]keys.Mark{c.mark}, *c.groups...), Until: max(min(s.tier.trustedUntil(&c.header, s.trust), c.end()), 1)}
	if c.is(dependent) {
		var known bool
		if g.Bases, known = s.tier.dependents.bases(&c.header); !known {
			g.Until = 1
		}
	}
	return g
}
