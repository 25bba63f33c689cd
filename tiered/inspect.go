package tiered

import (
	"context"
	"fmt"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// KeyInfo describes one key without its value.
type KeyInfo struct {
	RedisKey  string
	Redis     *CopyInfo // nil if Redis holds no valid value that this instance would read
	Local     *CopyInfo // nil if this instance would not serve a local copy
	Floor     int64
	FloorLeft time.Duration // zero if there is no floor
	Deleted   bool          // MarkDeleted set the floor
	Leased    bool          // some instance is loading the key
	Deferred  bool          // a write that covers the key waits in this instance's outbox

	Announced bool // a write that covers the key has been announced, and may not have been committed yet

	dependencies *[]DependencyInfo // a pointer, so that KeyInfo can be compared
}

// Dependencies lists those of the value in Redis, even if one of them has voided it.
func (info KeyInfo) Dependencies() []DependencyInfo {
	if info.dependencies == nil {
		return nil
	}
	return *info.dependencies
}

// DependencyInfo describes one thing that a value was built from.
type DependencyInfo struct {
	RedisKey string // of a record; or of the token of a cache, a tenant or a namespace
	Changed  bool   // it has been written or evicted since, which voids the value
}

// CopyInfo describes what one tier holds.
type CopyInfo struct {
	Version   int64
	NotFound  bool
	Bytes     int64
	ExpiresIn time.Duration // negative in a stale window
}

// inspected is a Cache without its types.
type inspected interface {
	Stats() Stats
	spelledHotKeys(n int) []HotKey[string]
	inspect(ctx context.Context, tenant, spelled string) (KeyInfo, error)
}

func (c *Client) cache(name string) inspected {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.caches[name]
}

// HotKeys is [Cache.HotKeys] by the cache's name, with keys spelled as in Redis, after "service:name:".
func (c *Client) HotKeys(cache string, n int) []HotKey[string] {
	if cache := c.cache(cache); cache != nil {
		return cache.spelledHotKeys(n)
	}
	return nil
}

// Inspect describes a key, spelled as in Redis, and changes nothing. If Redis fails, it returns the error and what
// this instance knows. A spelling does not say which Namespaces a key is in, so in a cache that has them, Redis may
// describe a value that a Bump has made a miss, and Deferred leaves out a Bump.
func (c *Client) Inspect(ctx context.Context, cache, tenant, key string) (KeyInfo, error) {
	if cache := c.cache(cache); cache != nil {
		return cache.inspect(ctx, tenant, key)
	}
	return KeyInfo{}, fmt.Errorf("tiered: no cache is named %q", cache)
}

func (c *Cache[K, V]) spelledHotKeys(n int) (hot []HotKey[string]) {
	for _, h := range c.HotKeys(n) {
		if spelled, err := c.keys.spell(h.Key); err == nil {
			hot = append(hot, HotKey[string]{keys.Shorten(spelled), h.Tenant, h.ReadsPerSecond})
		}
	}
	return hot
}

func (c *Cache[K, V]) inspect(ctx context.Context, tenant, spelled string) (KeyInfo, error) {
	if c.keys.tenantOf == nil {
		tenant = ""
	} else if tenant == "" {
		return KeyInfo{}, ErrNoTenant
	}
	info, now := KeyInfo{RedisKey: c.keys.Record(tenant, spelled)}, mono.Now()
	if held, ok := c.copies.held.Inspect(c.keys.RecordMark(info.RedisKey), now); ok {
		info.Local = &CopyInfo{held.Version, held.NotFound, held.Bytes, held.Expires.Sub(now)}
	}
	view, deferred := c.reader.records.peek(ctx, info.RedisKey, c.keys.tenantNamespaces(tenant))
	if info.Deferred = deferred || c.client.service.copyDeferred(info.RedisKey); view.Err != nil {
		return info, c.keys.Errorf("cannot read %s: %w", info.RedisKey, view.Err)
	}
	if c.keys.groupsOf != nil {
		view.Stamp = view.Value.Stamp
	}
	if view.Value.Dependencies != "" {
		stored := deps.Stored{Text: view.Value.Dependencies}
		info.dependencies = new([]DependencyInfo)
		for d, stands := range c.client.checker.Explain(ctx, c.client.service.opts.RedisTimeout, &stored) {
			*info.dependencies = append(*info.dependencies, DependencyInfo{d, !stands})
		}
		if view.Void = stored.Void; stored.Err != nil {
			return info, c.keys.Errorf("cannot read the dependencies of %s: %w", info.RedisKey, stored.Err)
		}
	}
	info.Announced = mono.Now() < view.AnnouncedUntil()
	info.describe(&view, mono.Now())
	return info, nil
}

func (info *KeyInfo) describe(record *remote.View, now mono.Time) {
	if floor := record.FloorAt(now); floor.Set {
		info.Floor, info.FloorLeft, info.Deleted = floor.Version, record.FloorUntil.Sub(now), floor.Deleted
	}
	if info.Leased = record.Leased(now); record.Valid(now) {
		held := &record.Value
		info.Redis = &CopyInfo{held.Version, held.NotFound, int64(len(held.Bytes)), held.Expires.Sub(now)}
	}
}
