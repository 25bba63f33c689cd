package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/nearcache/nearcache/codec/fastjson"
	"github.com/nearcache/nearcache/tiered"
)

type cacheOptions = tiered.CacheOptions[string, *product]

// near is an instance of nearcache, with its parts in reach.
type near struct {
	instance
	client *tiered.Client
	cache  *tiered.Cache[string, *product]
}

// client opens an instance on the bus of all that share its origin. A stall of the machine must not turn Redis hits into
// loads, so its RedisTimeout is long.
func (r *rig) client(o *origin, service tiered.Options) (*tiered.Client, error) {
	service.Service, service.RedisTimeout = o.keys[0][:len("item-a")], 10*time.Second
	service.MaxStaleness = r.staleness
	service.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	client, err := tiered.New(r.goRedis(nil), service)
	if err != nil {
		return nil, err
	}
	r.onClose(func() { client.Close() })
	return client, nil
}

// near is client with a cache. Options left out are nearcache's defaults, but for TTL and LoadTimeout. That stays well
// above RedisTimeout, as it is by default; otherwise each read would need a timer.
func (r *rig) near(o *origin, service tiered.Options, opts cacheOptions) (*near, error) {
	client, err := r.client(o, service)
	if err != nil {
		return nil, err
	}
	opts.Name, opts.Load, opts.TTL, opts.LoadTimeout = "product", o.load, ttl, time.Minute
	opts.Version = func(p *product) int64 { return p.Version }
	cache, err := tiered.NewCache(client, opts)
	if err != nil {
		return nil, err
	}
	n := &near{client: client, cache: cache, instance: instance{
		read: func(keys []string) (int64, error) {
			return sum(keys, func(key string) (*product, error) { return cache.Get(ctx, key) })
		},
		invalidate: func(key string, version int64) error { return cache.Invalidate(ctx, key, version) },
		fetches: func() uint64 {
			stats := cache.Stats()
			return stats.RedisHits + stats.Misses
		},
	}}
	return n, n.settle()
}

// settle waits until the instance has heard every write so far.
func (n *near) settle() error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return n.client.WaitConnected(ctx)
}

// nearcache keeps every key that fits, for as long as its peers do, or none. Like them, it does not copy a value for each read.
func nearcache(admit tiered.Admission) contender {
	return contender{name: "nearcache", open: openNearcache(cacheOptions{Admit: admit, LocalTTL: ttl, Shared: true})}
}

func openNearcache(opts cacheOptions) func(*rig, setup) (*instance, error) {
	return func(r *rig, s setup) (*instance, error) {
		opts := opts
		if s.fastJSON {
			opts.Codec = fastjson.Codec()
		}
		n, err := r.near(s.origin, tiered.Options{LocalBytes: s.localBytes}, opts)
		if err != nil {
			return nil, err
		}
		if s.heard != nil {
			n.client.Observe(tiered.Hooks{Heard: func(time.Duration) { s.heard() }})
		}
		return &n.instance, nil
	}
}
