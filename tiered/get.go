package tiered

import (
	"cmp"
	"context"

	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/run/mono"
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
	Offline bool // Redis was not heard: an ErrMiss may hide a value that exists
}

// Get returns the value from the local tier, Redis or the loader. Trouble with Redis is never its error.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	return c.GetOrLoad(ctx, key, nil)
}

// GetOrLoad is Get with a loader for this call, which may capture what the request owns. Its context ends with the
// call, and what it returns after that is stored nowhere and given to nobody. What it returns in time is cached and
// shared, so it must not read a captured transaction but under [Client.Begin].
//
// It never runs in the background. In a stale window the call that runs it waits, while others get the expired value.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context, K) (V, error)) (value V, err error) {
	var tenant string
	if c.keys.tenantOf != nil {
		if tenant = c.keys.tenantOf(ctx); tenant == "" {
			_, err = c.parts.readersTenant(ctx)
			return value, cmp.Or(err, ErrNoTenant)
		}
	}
	if !c.simple || c.txs.open.Load() != 0 && c.txs.in(ctx) != nil || deps.Tracking() && inLoader(ctx) {
		entry, err := c.get(request[K, V]{ctx: ctx, tenant: tenant, load: load}, key)
		return entry.Value, err
	}
	// The usual hit, as in c.local but with nothing to spare.
	hit, now := c.copies.held.Get(key, tenant)
	if hit != nil {
		if hit.Sampled(c.copies.hits.add()) {
			c.copies.sample(hit, key, tenant, now)
		}
		if hit.NotFound() {
			return value, c.parts.loader.notFound
		}
		if c.copied {
			return c.parts.values.clone(&hit.Value), nil
		}
		return hit.Value.Value, nil
	}
	entry, err := c.getRemote(request[K, V]{ctx: ctx, tenant: tenant, load: load}, key, now)
	return entry.Value, err
}

func inLoader(ctx context.Context) bool {
	t, _ := deps.TrackerOf(ctx)
	return t != nil
}

// GetEntry is Get, and also says where the value came from.
func (c *Cache[K, V]) GetEntry(ctx context.Context, key K) (Entry[V], error) {
	tenant, err := c.parts.readersTenant(ctx)
	if err != nil {
		return Entry[V]{}, err
	}
	return c.get(request[K, V]{ctx: ctx, tenant: tenant}, key)
}

// GetAtLeast returns the given version or a newer one, on any instance, or ErrBehind. It needs Version.
func (c *Cache[K, V]) GetAtLeast(ctx context.Context, key K, version int64) (value V, err error) {
	tenant, err := c.parts.readersTenant(ctx)
	switch {
	case err != nil:
		return value, err
	case c.parts.opts.Version == nil:
		return value, c.keys.Errorf("GetAtLeast needs CacheOptions.Version")
	case version < 0:
		return value, c.keys.Errorf("version %d is negative", version)
	}
	entry, err := c.get(request[K, V]{ctx: ctx, tenant: tenant, Call: reads.Call{AtLeast: version, HasAtLeast: true}}, key)
	return entry.Value, err
}

func (c *Cache[K, V]) get(q request[K, V], key K) (Entry[V], error) {
	q.tx = c.txs.in(q.ctx)
	q.tracker, q.quiet = deps.TrackerOf(q.ctx)
	hit := c.local(&q, key)
	switch {
	case hit == nil:
		return c.getRemote(q, key, mono.Now())
	case hit.NotFound():
		return Entry[V]{Source: SourceLocal}, c.parts.loader.notFound
	}
	return Entry[V]{Value: c.parts.values.clone(&hit.Value), Version: hit.Version(), Source: SourceLocal}, nil
}

// local returns the copy that answers q, if there is one.
func (c *Cache[K, V]) local(q *request[K, V], key K) *localCopy[K, V] {
	if c.parts.skipsCopies(q) {
		return nil
	}
	hit := c.copies.get(q, key)
	if hit != nil && q.tracker != nil {
		c.parts.trackCopy(q, hit)
	}
	if hit != nil && c.auditor != nil {
		c.auditor.sample(q, key)
	}
	return hit
}

// getRemote reads a key that has no local copy.
func (c *Cache[K, V]) getRemote(asked request[K, V], key K, now mono.Time) (Entry[V], error) {
	// These are most of what a Redis hit would allocate. Whatever outlives the call has taken a copy.
	spare := c.spare.Get().(*loneRead[K, V])
	q, r := &spare.request, &spare.read
	defer func() {
		q.giveBack()
		*spare = loneRead[K, V]{}
		c.spare.Put(spare)
	}()
	*q = asked
	c.reader.begin(q, now)
	q.prompt = c.reader.keyCopies == nil
	if err := c.beginRead(q, r, key); err != nil {
		return Entry[V]{}, err
	}
	batch := []*read[K, V]{r}
	c.reader.finish(q, c.reader.advance(q, batch))
	c.followUp(q, batch)
	return r.entry, r.err
}

type loneRead[K comparable, V any] struct {
	request request[K, V]
	read    read[K, V]
}

// beginRead makes a zero read one of key.
func (c *Cache[K, V]) beginRead(q *request[K, V], r *read[K, V], key K) error {
	err := c.parts.aim(&r.target, q.tenant, key)
	if err == nil {
		r.admitted, r.state.Hot = c.copies.admit(q, &r.target)
	}
	return err
}

// followUp counts reads that have ended, and starts the audits and refreshes that they call for.
func (c *Cache[K, V]) followUp(q *request[K, V], batch []*read[K, V]) {
	if q.tracker != nil && len(batch) > 0 {
		c.parts.track(q, batch)
	}
	var expired []*read[K, V]
	for _, r := range batch {
		c.parts.counts.addRead(r.entry.Source, r.entry.Expired, r.entry.Behind)
		if r.state.Revalidate && c.parts.pausedBy(q, r) == nil {
			expired = append(expired, r)
		}
		if c.auditor != nil && r.entry.Source == SourceRedis {
			c.auditor.sample(q, r.key)
		}
	}
	if len(expired) > 0 {
		c.refresher.start(q, expired)
	}
}
