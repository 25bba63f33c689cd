package main

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/maypok86/otter/v2"
	"github.com/redis/go-redis/v9"
	"github.com/viccon/sturdyc"
)

// The peers in this file keep decoded values, as nearcache does.

func openOtter(r *rig, s setup) (*instance, error) {
	cache, err := otter.New(&otter.Options[string, *product]{
		MaximumSize:      s.entries(decodedBytes(s.origin.template)),
		InitialCapacity:  len(s.origin.keys),
		ExpiryCalculator: otter.ExpiryWriting[string, *product](ttl),
	})
	if err != nil {
		return nil, err
	}
	r.onClose(func() { cache.StopAllGoroutines() })
	return &instance{fetches: s.origin.loads.Load, read: func(keys []string) (int64, error) {
		return sum(keys, func(key string) (*product, error) {
			if p, ok := cache.GetIfPresent(key); ok {
				return p, nil
			}
			return cache.Get(ctx, key, otter.LoaderFunc[string, *product](s.origin.load))
		})
	}}, nil
}

func openRistretto(r *rig, s setup) (*instance, error) {
	cache, err := ristretto.NewCache(&ristretto.Config[string, *product]{
		NumCounters:        10 * int64(len(s.origin.keys)),
		MaxCost:            int64(s.entries(decodedBytes(s.origin.template))),
		BufferItems:        64,
		IgnoreInternalCost: true,
	})
	if err != nil {
		return nil, err
	}
	r.onClose(cache.Close)
	return &instance{fetches: s.origin.loads.Load, read: func(keys []string) (int64, error) {
		return sum(keys, func(key string) (*product, error) {
			if p, ok := cache.Get(key); ok {
				return p, nil
			}
			p, err := s.origin.load(ctx, key)
			cache.SetWithTTL(key, p, 1, ttl)
			cache.Wait()
			return p, err
		})
	}}, nil
}

// openSturdyc leaves Redis out, which would cost each hit a closure.
func openSturdyc(_ *rig, s setup) (*instance, error) {
	in, _ := newSturdyc(s)
	in.fetches = s.origin.loads.Load
	return in, nil
}

func openSturdycOnRedis(r *rig, s setup) (*instance, error) {
	store := &sturdycStore{rdb: r.goRedis(nil)}
	r.onClose(store.unwritten.Wait)
	in, cache := newSturdyc(s, sturdyc.WithDistributedStorage(store))
	in.fetches = store.gets.Load
	in.invalidate = func(key string, _ int64) error {
		defer cache.Delete(key)
		return store.rdb.Del(ctx, key).Err()
	}
	return in, nil
}

func newSturdyc(s setup, options ...sturdyc.Option) (*instance, *sturdyc.Client[*product]) {
	const shards, evictedPercent = 64, 10
	capacity := s.entries(decodedBytes(s.origin.template))
	cache := sturdyc.New[*product](capacity, shards, ttl, evictedPercent, append(options, sturdyc.WithNoContinuousEvictions())...)
	return &instance{read: func(keys []string) (int64, error) {
		return sum(keys, func(key string) (*product, error) {
			return cache.GetOrFetch(ctx, key, func(ctx context.Context) (*product, error) { return s.origin.load(ctx, key) })
		})
	}}, cache
}

// sturdycStore is the Redis tier that sturdyc asks its users to write.
type sturdycStore struct {
	sturdyc.DistributedStorage // the batch methods, which GetOrFetch never calls
	rdb                        *redis.Client
	gets                       atomic.Uint64
	unwritten                  sync.WaitGroup // sturdyc follows each miss with a Set, in the background
}

func (s *sturdycStore) Get(ctx context.Context, key string) ([]byte, bool) {
	s.gets.Add(1)
	data, err := s.rdb.Get(ctx, key).Bytes()
	if err != nil {
		s.unwritten.Add(1)
	}
	return data, err == nil
}

func (s *sturdycStore) Set(ctx context.Context, key string, data []byte) {
	defer s.unwritten.Done()
	s.rdb.Set(ctx, key, data, ttl)
}
