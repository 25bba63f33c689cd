package tiered

import (
	"context"
	"errors"
	"maps"

	"github.com/nearcache/nearcache/internal/writes"
	"github.com/nearcache/nearcache/remote"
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
	kind, version := deletion, int64(0)
	if c.parts.opts.Version != nil {
		kind, version = invalidation, c.parts.opts.Version(value)
	} else if c.parts.hasLoader() {
		return c.Delete(ctx, key) // nothing orders this value against another writer's
	}
	stored, encodeErr := c.parts.values.encode(key, value)
	err := c.writeThrough(ctx, kind, key, version, stored)
	if encodeErr != nil {
		return errors.Join(encodeErr, err)
	}
	return err
}

// MarkDeleted is called after deleting a row: it fences off lastVersion and older, and caches not-found.
func (c *Cache[K, V]) MarkDeleted(ctx context.Context, key K, lastVersion int64) error {
	return c.writeThrough(ctx, removal, key, lastVersion, c.parts.values.notFound())
}

// writeThrough leaves a tombstone, and in it value, stamped with the key's tokens.
func (c *Cache[K, V]) writeThrough(ctx context.Context, kind writeKind, key K, version int64, value remote.Value) error {
	tenant, err := c.keys.tenant(ctx)
	if err != nil {
		return err
	}
	w, err := c.invalidator.tombstone(tenant, kind, key, version)
	if err != nil {
		return err
	}
	if value.Life >= shortest {
		w.Value = &writes.Value{Value: value, Schema: c.parts.schema, Namespaces: c.keys.namespaces(tenant, key), Guarded: c.parts.hasLoader()}
	}
	return c.invalidator.send(ctx, []writes.Write{w})
}
