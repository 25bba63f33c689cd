package tiered

import (
	"context"
	"fmt"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

// KeyInfo describes one key without its value.
type KeyInfo struct {
	RedisKey  string
	Redis     *CopyInfo // nil if Redis holds no valid value of this instance's schema
	Local     *CopyInfo // nil if this instance would not serve a local copy
	Floor     int64
	FloorLeft time.Duration // zero if there is no floor
	Deleted   bool          // MarkDeleted set the floor
	Leased    bool          // some instance is loading the key
	Deferred  bool          // a write that covers the key waits in this instance's outbox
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
	s := c.client.service
	if c.keys.tenantOf == nil {
		tenant = ""
	} else if tenant == "" {
		return KeyInfo{}, ErrNoTenant
	}
	namespaces := c.keys.tenantNamespaces(tenant)
	info := KeyInfo{RedisKey: c.keys.Record(tenant, spelled)}
	var r read[K, V]
	r.Ref = remote.Ref{Key: info.RedisKey, Schema: c.schema, Tokens: s.store.Place(info.RedisKey, namespaces)}
	_, info.Deferred = s.writes.Covers(&r.Ref, namespaces)
	now := mono.Now().Raw()
	if held, ok := c.client.tier.Inspect(local.KeyMark(c.keys.Mark, info.RedisKey), now); ok {
		info.Local = &CopyInfo{held.Version, held.NotFound, held.Bytes, held.Expires - now}
	}

	if s.store.Read(ctx, s.opts.RedisTimeout, []*remote.Query{&r.Query}); r.Err != nil {
		return info, c.keys.Errorf("cannot read %s: %w", info.RedisKey, r.Err)
	}
	if now = mono.Now().Raw(); r.Floor.Set && now < r.FloorUntil {
		info.Floor, info.FloorLeft, info.Deleted = r.Floor.Version, r.FloorUntil-now, r.Floor.Deleted
	}
	if c.opts.Namespaces != nil {
		r.Stamp = r.Slot.Stamp
	}
	if info.Leased = r.leased(now); r.valid(now) {
		info.Redis = &CopyInfo{r.Slot.Version, r.Slot.NotFound, int64(len(r.Slot.Bytes)), r.Slot.Expires - now}
	}
	return info, nil
}
