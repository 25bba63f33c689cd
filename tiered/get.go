package tiered

import (
	"context"

	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/local"
)

// Source is the tier that answered.
type Source int

const (
	SourceLocal Source = iota + 1
	SourceRedis
	SourceOrigin
)

func (s Source) String() string { return enumName(int(s), "none", "local", "redis", "origin") }

// Entry is a value and its provenance.
type Entry[V any] struct {
	Value   V
	Version int64
	Source  Source
	Expired bool // served past its TTL, as StaleWhileRevalidate or StaleIfError allows
	Behind  bool // the origin gave a version below the fence; it was not cached
}

// Get returns the value from the local tier, Redis or the loader. Trouble with Redis is never its error.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	return c.GetOrLoad(ctx, key, nil)
}

// GetOrLoad is Get with a loader for this call. It may serve other callers and outlive the call, so it must
// capture nothing that ends with the request, such as a transaction.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context, K) (V, error)) (value V, err error) {
	var tenant string
	if c.keys.tenantOf != nil {
		if tenant = c.keys.tenantOf(ctx); tenant == "" {
			return value, ErrNoTenant
		}
	}
	if !c.simple {
		entry, err := c.get(request[K, V]{ctx: ctx, tenant: tenant, load: load}, key)
		return entry.Value, err
	}
	// The usual hit, as in c.local but with nothing to spare.
	hit, now := c.shelf.Get(key, tenant)
	if hit != nil {
		if hit.Sampled(c.localHits.add()) {
			c.sample(hit, key, tenant, now)
		}
		if hit.NotFound() {
			return value, ErrNotFound
		}
		return hit.Value, nil
	}
	entry, err := c.getRemote(request[K, V]{ctx: ctx, tenant: tenant, load: load}, key, now)
	return entry.Value, err
}

// GetEntry is Get, and also says where the value came from.
func (c *Cache[K, V]) GetEntry(ctx context.Context, key K) (Entry[V], error) {
	tenant, err := c.keys.tenant(ctx)
	if err != nil {
		return Entry[V]{}, err
	}
	return c.get(request[K, V]{ctx: ctx, tenant: tenant}, key)
}

// GetAtLeast returns the given version or a newer one, on any instance, or ErrBehind. It needs Version.
func (c *Cache[K, V]) GetAtLeast(ctx context.Context, key K, version int64) (value V, err error) {
	tenant, err := c.keys.tenant(ctx)
	switch {
	case err != nil:
		return value, err
	case c.opts.Version == nil:
		return value, c.keys.Errorf("GetAtLeast needs CacheOptions.Version")
	case version < 0:
		return value, c.keys.Errorf("version %d is negative", version)
	}
	entry, err := c.get(request[K, V]{ctx: ctx, tenant: tenant, picky: true, atLeast: version}, key)
	return entry.Value, err
}

func (c *Cache[K, V]) get(q request[K, V], key K) (Entry[V], error) {
	hit := c.local(&q, key)
	switch {
	case hit == nil:
		return c.getRemote(q, key, mono.Now().Raw())
	case hit.NotFound():
		return Entry[V]{Source: SourceLocal}, ErrNotFound
	}
	return Entry[V]{Value: c.clone(hit.Value), Version: hit.Version(), Source: SourceLocal}, nil
}

// local returns the copy that answers q, if there is one, and counts the hit.
func (c *Cache[K, V]) local(q *request[K, V], key K) *local.Copy[K, V] {
	if c.opts.Admit == AdmitNone {
		return nil
	}
	var redisKey string
	if c.indirect {
		redisKey, _ = c.keys.redisKey(q.tenant, key) // nothing is kept under "", and the next step reports the error
	}
	shelfKey, scope := c.shelved(key, q.tenant, redisKey)
	hit, now := c.shelf.Get(shelfKey, scope)
	if hit == nil || !q.accepts(hit.Version(), hit.NotFound()) {
		return nil
	}
	if hit.Sampled(c.localHits.add()) {
		c.sample(hit, key, q.tenant, now)
	}
	if c.auditor != nil {
		c.auditor.sample(*q, key)
	}
	return hit
}

// shelved is what a key's local copy is found by.
func (c *Cache[K, V]) shelved(key K, tenant, redisKey string) (shelfKey K, scope string) {
	if c.indirect {
		return shelfKey, redisKey
	}
	return key, tenant
}

// sample feeds a local hit to the sketch, so that a hot key stays hot. That costs several hits' time, so a key gets
// about the same few samples in each LocalTTL however often it is read, and more only if HotKeys may report its rate.
func (c *Cache[K, V]) sample(hit *local.Copy[K, V], key K, tenant string, now mono.Raw) {
	const few, many, rarest = 4, 64, 4096
	count, top := c.countReads(hit.Hash(), key, tenant, hit.Weight(), now)
	every := count / few
	if top {
		every = count / many
	}
	c.shelf.Note(hit, min(every, rarest))
}

// countReads returns about how often the key has been read within LocalTTL, and whether it is among the hottest.
func (c *Cache[K, V]) countReads(hash uint64, key K, tenant string, reads float64, now mono.Raw) (count float64, top bool) {
	count = c.client.sketch.Add(hash, reads, now, c.opts.LocalTTL)
	return count, c.top.Offer(hash, scopedKey[K]{key, tenant}, count, now, c.opts.LocalTTL)
}

// getRemote reads a key that has no local copy.
func (c *Cache[K, V]) getRemote(q request[K, V], key K, now mono.Raw) (Entry[V], error) {
	q.began = now
	// A read is most of what a Redis hit would allocate. Whatever outlives the call has taken a copy.
	r := c.spare.Get().(*read[K, V])
	defer func() {
		*r = read[K, V]{}
		c.spare.Put(r)
	}()
	if err := c.begin(&q, r, key); err != nil {
		return Entry[V]{}, err
	}
	c.admit(&q, r)
	c.readAll(&q, []*read[K, V]{r})
	return r.entry, r.err
}
