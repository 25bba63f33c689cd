package tiered

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
)

// Writer invalidates a service's caches from outside it. It has no subscription and no local tier.
type Writer struct {
	service *service
	matcher *describe.Matcher
	ending  ending
}

// NewWriter takes the same clients as [New]. Of opts it uses Service, which names the service whose caches are
// written, Tenant, RedisTimeout, Logger and MaxStaleness, which paces its watch for writes that a failover has undone.
// rdb must select the same database as that service's client does.
func NewWriter(rdb redis.UniversalClient, opts Options) (*Writer, error) {
	s, err := newService(rdb, opts, func(keys.Mark) {})
	if err != nil {
		return nil, err
	}
	s.writes.Watch.Start(nil)
	matcher := describe.NewMatcher(s.census, s.log)
	return &Writer{s, matcher, ending{flush: s.writes.Shutdown, stop: matcher.Close, last: s.link.Close}}, nil
}

// DropTenant invalidates everything that the service has cached for one tenant.
func (w *Writer) DropTenant(ctx context.Context, tenant string) error {
	bump, err := w.service.tenantBump(tenant)
	if err != nil {
		return err
	}
	return w.service.writes.Write(ctx, "", bump)
}

// CacheWriterOptions names a cache. Each field must agree with the one in that cache's [CacheOptions]. A write
// that would miss the cache because Name, Scope or the key's shape does not returns [ErrMismatch].
type CacheWriterOptions[K comparable] struct {
	Name       string
	Scope      Scope
	Key        func(K) string
	FenceTTL   time.Duration
	ReplicaLag time.Duration
	// Copies may be left out: the handle writes as many as the cache's instances describe, or this many if that is more.
	Copies int
}

// CacheWriter is a write-only handle on one cache, safe for concurrent use. It needs no value type.
type CacheWriter[K comparable] struct {
	invalidator *invalidator[K]
}

// NewCacheWriter checks opts and names the field in any error.
func NewCacheWriter[K comparable](w *Writer, opts CacheWriterOptions[K]) (*CacheWriter[K], error) {
	if w == nil || w.service == nil {
		return nil, errors.New("tiered: the writer is nil")
	}
	var check checker
	check.require(opts.Name != "", "Name is required")
	check.scope(opts.Scope, &w.service.opts)
	check.duration("FenceTTL", &opts.FenceTTL, defaultFenceTTL)
	check.durationOrOff("ReplicaLag", &opts.ReplicaLag, 0)
	check.copies(&opts.Copies)
	keys, err := newKeyspace(w.service, opts.Name, opts.Scope, opts.Key)
	if err = errors.Join(check.err, err); err != nil {
		return nil, fmt.Errorf("tiered: cache %q: %w", opts.Name, err)
	}
	w.service.writes.Watch.AddCache(opts.Name, 0)
	w.service.census.Add(&keys.Cache, opts.Copies)
	mayHaveFilter := opts.Scope != ScopeTenant
	in := newInvalidator(w.service, keys, new(counts), opts.FenceTTL, opts.ReplicaLag, mayHaveFilter)
	in.claim = opts.match(w.matcher, keys)
	return &CacheWriter[K]{in}, nil
}

// Invalidate is like [Cache.Invalidate].
func (c *CacheWriter[K]) Invalidate(ctx context.Context, key K, version int64) error {
	return c.invalidator.tombstones(ctx, invalidation, one(key, version))
}

// InvalidateMany is like [Cache.InvalidateMany].
func (c *CacheWriter[K]) InvalidateMany(ctx context.Context, versions map[K]int64) error {
	return c.invalidator.tombstones(ctx, invalidation, maps.All(versions))
}

// Delete is like [Cache.Delete].
func (c *CacheWriter[K]) Delete(ctx context.Context, key K) error {
	return c.invalidator.tombstones(ctx, deletion, one(key, int64(0)))
}

// DeleteMany is like [Cache.DeleteMany].
func (c *CacheWriter[K]) DeleteMany(ctx context.Context, keys []K) error {
	return c.invalidator.tombstones(ctx, deletion, unversioned(keys))
}

// MarkDeleted is like [Cache.MarkDeleted], but leaves it to the next read to cache not-found.
func (c *CacheWriter[K]) MarkDeleted(ctx context.Context, key K, lastVersion int64) error {
	return c.invalidator.tombstones(ctx, removal, one(key, lastVersion))
}

// MarkDeletedMany is MarkDeleted for many keys, in batches.
func (c *CacheWriter[K]) MarkDeletedMany(ctx context.Context, lastVersions map[K]int64) error {
	return c.invalidator.tombstones(ctx, removal, maps.All(lastVersions))
}

// Bump is like [Cache.Bump].
func (c *CacheWriter[K]) Bump(ctx context.Context, namespaces ...string) error {
	return c.invalidator.bump(ctx, namespaces)
}

// Clear is like [Cache.Clear].
func (c *CacheWriter[K]) Clear(ctx context.Context) error { return c.invalidator.clear(ctx) }
