package tiered

import (
	"context"
	"maps"
)

// Invalidate is called after committing version: it drops every copy and fences off older versions.
func (c *Cache[K, V]) Invalidate(ctx context.Context, key K, version int64) error {
	return c.invalidator.tombstones(ctx, invalidation, one(key, version))
}

// InvalidateMany is Invalidate for many keys, in batches.
func (c *Cache[K, V]) InvalidateMany(ctx context.Context, versions map[K]int64) error {
	return c.invalidator.tombstones(ctx, invalidation, maps.All(versions))
}

// Delete drops every copy when no version is at hand. Loads already under way cannot put the old value back.
func (c *Cache[K, V]) Delete(ctx context.Context, key K) error {
	return c.invalidator.tombstones(ctx, deletion, one(key, int64(0)))
}

// DeleteMany is Delete for many keys, in batches.
func (c *Cache[K, V]) DeleteMany(ctx context.Context, keys []K) error {
	return c.invalidator.tombstones(ctx, deletion, unversioned(keys))
}

// Bump invalidates whole namespaces, in every cache of the service that shares this cache's tenant scope.
func (c *Cache[K, V]) Bump(ctx context.Context, namespaces ...string) error {
	return c.invalidator.bump(ctx, namespaces)
}

// Clear invalidates this whole cache, for every tenant, without a scan.
func (c *Cache[K, V]) Clear(ctx context.Context) error { return c.invalidator.clear(ctx) }

// Set writes a committed value through, unless a newer version is known; it is not for filling after a miss.
// Where it cannot store the value, or cannot tell that it is the newest, it invalidates instead.
// In a cache with neither Version nor a loader, the last Set to arrive wins.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	return c.setter.set(ctx, one(key, value))
}

// SetMany is Set for many keys, in batches.
func (c *Cache[K, V]) SetMany(ctx context.Context, values map[K]V) error {
	return c.setter.set(ctx, maps.All(values))
}

// MarkDeleted is called after deleting a row: it fences off lastVersion and older, and caches not-found.
func (c *Cache[K, V]) MarkDeleted(ctx context.Context, key K, lastVersion int64) error {
	return c.setter.markDeleted(ctx, key, lastVersion)
}
