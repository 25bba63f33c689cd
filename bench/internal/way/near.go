package way

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/tiered"
)

// readyPatience bounds an instance's wait for its bus and its filter.
const readyPatience = 20 * time.Second

type near struct {
	*tiered.Cache[string, origin.Value]
	client *tiered.Client
	items  *tiered.Cache[string, struct{}] // nil unless pages depend on their items; never read

	mu     sync.Mutex // guards what follows
	offset Counts     // adds tenants dropped, and takes off Warm's reads
	frozen *Counts    // what Counts returns during Warm
}

func openNear(ctx context.Context, rdb *redis.Client, s Setup) (Instance, error) {
	s.Items = nil
	return openFollowing(ctx, rdb, s)
}

// openFollowing makes each value depend on its Items, if the scenario has any.
func openFollowing(ctx context.Context, rdb *redis.Client, s Setup) (Instance, error) {
	service := tiered.Options{
		Service: s.Service, LocalBytes: s.LocalBytes, MaxStaleness: s.MaxStaleness, RedisTimeout: s.RedisTimeout, Logger: s.Logger,
	}
	cache := tiered.CacheOptions[string, origin.Value]{
		Name: cacheName, Load: s.Origin.Load, LoadMany: s.Origin.LoadMany, Namespaces: s.Namespaces,
		TTL: s.TTL, NotFoundTTL: s.NotFoundTTL, LocalTTL: s.LocalTTL, StaleWhileRevalidate: s.StaleWhileRevalidate,
		Admit: s.Admit, HotReads: s.HotReads, MaxWait: s.MaxWait, MaxLoads: s.MaxLoads, MaxBatch: s.MaxBatch,
	}
	if s.Namespaces == nil {
		cache.Version = func(v origin.Value) int64 { return v.Version }
	}
	if s.Tenants {
		service.Tenant, cache.Scope = origin.Tenant, tiered.ScopeTenant
	}
	if s.ListKeys {
		cache.ListKeys = s.Origin.Keys
	}
	client, err := tiered.New(rdb, service)
	if err != nil {
		return nil, err
	}
	n := &near{client: client}
	if s.Items != nil {
		n.items, err = tiered.NewCache(client, tiered.CacheOptions[string, struct{}]{Name: "item", TTL: s.TTL})
		cache.DependsOn = func(key string, _ origin.Value) (refs []tiered.Ref) {
			for _, item := range s.Items(key) {
				refs = append(refs, n.items.Ref(item))
			}
			return refs
		}
	}
	if err == nil {
		n.Cache, err = tiered.NewCache(client, cache)
	}
	if err == nil {
		err = n.awaitReady(ctx, s.ListKeys)
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *near) awaitReady(ctx context.Context, filtered bool) error {
	ctx, cancel := context.WithTimeout(ctx, readyPatience)
	defer cancel()
	if err := n.client.WaitConnected(ctx); err != nil {
		return err
	}
	// Only a read that the filter answers shows that it is built.
	for filtered && n.Stats().FilteredReads == 0 {
		_, err := n.Get(ctx, fmt.Sprint("probe-", time.Now().UnixNano()))
		if !errors.Is(err, tiered.ErrNotFound) || !tasks.Sleep(ctx, time.Millisecond) {
			return fmt.Errorf("waiting for the filter of ListKeys: %w", errors.Join(err, ctx.Err()))
		}
	}
	return nil
}

func (n *near) Warm(ctx context.Context, keys []string) error {
	before := n.Counts()
	n.mu.Lock()
	n.frozen = &before
	n.mu.Unlock()

	err := n.Cache.Warm(ctx, slices.Values(keys))

	n.mu.Lock()
	defer n.mu.Unlock()
	n.frozen, n.offset = nil, before.Plus(-1, n.stats())
	n.offset.RedisErrors = 0
	return err
}

func (n *near) Invalidate(ctx context.Context, change Change) error {
	switch {
	case n.items != nil:
		return n.items.Delete(ctx, change.Item)
	case change.Namespace != "":
		return n.Bump(ctx, change.Namespace)
	case change.Tenant:
		n.mu.Lock()
		n.offset.Invalidated++
		n.mu.Unlock()
		return n.client.DropTenant(ctx, origin.Tenant(ctx))
	case len(change.Versions) == 1:
		for key, version := range change.Versions {
			return n.Cache.Invalidate(ctx, key, version)
		}
	}
	return n.InvalidateMany(ctx, change.Versions)
}

func (n *near) stats() Counts {
	s := n.Stats()
	if n.items != nil {
		items := n.items.Stats()
		s.Invalidations += items.Invalidations
		s.RedisErrors += items.RedisErrors
	}
	return Counts{int64(s.LocalHits), int64(s.RedisHits), int64(s.Misses), int64(s.Invalidations), int64(s.RedisErrors)}
}

func (n *near) Counts() Counts {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.frozen != nil {
		return *n.frozen
	}
	return n.stats().Plus(1, n.offset)
}

// Close ignores writes that are still deferred: each has been counted as failed.
func (n *near) Close() { _ = n.client.Close() }
