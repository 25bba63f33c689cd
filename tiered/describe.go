package tiered

import (
	"time"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
)

// description is for completed options.
func (o *CacheOptions[K, V]) description(fingerprint string) describe.Cache {
	return describe.Cache{
		Name: o.Name, Tenant: o.Scope == ScopeTenant, Key: keys.ShapeOf(o.Key), Schema: o.Schema, Fingerprint: fingerprint,
		Versioned: o.Version != nil, Namespaces: o.Namespaces != nil, Copies: o.Copies,
		TTL: describe.InMillis(o.TTL), LocalTTL: describe.InMillis(o.LocalTTL), NotFoundTTL: describe.InMillis(o.NotFoundTTL),
		StaleWhileRevalidate: describe.InMillis(o.StaleWhileRevalidate), StaleIfError: describe.InMillis(o.StaleIfError),
		FenceTTL: describe.InMillis(o.FenceTTL), ReplicaLag: describe.InMillis(o.ReplicaLag), NoReplica: o.ReplicaLag < 0,
		Strict: o.Strict, MaxStaleness: describe.InMillis(o.MaxStaleness + time.Millisecond - 1),
	}
}

// announcer tells the rest of the service of this instance's caches.
type announcer struct {
	*describe.Announcer
	client *Client
}

// Add describes a cache, and has the lease cover it if it is strict. It must come before the cache's first read.
func (a announcer) Add(cache describe.Cache) {
	a.Announcer.Add(cache)
	if cache.Strict {
		a.client.listener.HoldLease(a.client.service.keys.Cache(cache.Name).Mark)
	}
}

// match has m compare completed options, and the first key that ks spells, with what the instances describe.
func (o *CacheWriterOptions[K]) match(m *describe.Matcher, ks *keyspace[K]) *describe.Claim {
	claim := m.Add(describe.Cache{
		Name: o.Name, Tenant: o.Scope == ScopeTenant, Key: keys.ShapeOf(o.Key), Copies: o.Copies,
		FenceTTL: describe.InMillis(o.FenceTTL), ReplicaLag: describe.InMillis(o.ReplicaLag),
	})
	spell := ks.spell
	ks.spell = func(key K) (string, error) {
		spelled, err := spell(key)
		if err == nil {
			claim.Sample(spelled)
		}
		return spelled, err
	}
	return claim
}
