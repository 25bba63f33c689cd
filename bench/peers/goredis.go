package main

import (
	"encoding/json"
	"errors"

	"github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/value"
)

// cacheAside is the code that people write by hand.
func cacheAside(rdb redis.Cmdable, s setup) *instance {
	return &instance{
		read: func(keys []string) (int64, error) {
			return sum(keys, func(key string) (*product, error) {
				data, err := rdb.Get(ctx, key).Result()
				if err == nil {
					return s.decode(data)
				} else if !errors.Is(err, redis.Nil) {
					return nil, err
				}
				p, err := s.origin.load(ctx, key)
				if err != nil {
					return nil, err
				}
				return p, rdb.Set(ctx, key, encode(p), ttl).Err()
			})
		},
		invalidate: func(key string, _ int64) error { return rdb.Del(ctx, key).Err() },
	}
}

func openGoRedis(r *rig, s setup) (*instance, error) {
	return cacheAside(r.goRedis(nil), s), nil
}

func openAutoPipeline(r *rig, s setup) (*instance, error) {
	pipeliner, err := r.goRedis(nil).AutoPipeline()
	if err != nil {
		return nil, err
	}
	r.onClose(func() { pipeliner.Close() })
	return cacheAside(pipeliner, s), nil
}

func openClientSideCache(r *rig, s setup) (*instance, error) {
	rdb := r.goRedis(&redis.ClientSideCacheConfig{MaxMemoryBytes: s.localBytes, MaxStaleness: ttl})
	in := cacheAside(rdb, s)
	in.fetches = func() uint64 { return rdb.CSCStats().Misses }
	return in, nil
}

func openGoRedisCache(r *rig, s setup) (*instance, error) {
	encodedBytes := value.Allocation(int64(len(encode(&s.origin.template))))
	c := cache.New(&cache.Options{
		Redis:        r.goRedis(nil),
		LocalCache:   cache.NewTinyLFU(s.entries(encodedBytes), ttl),
		StatsEnabled: true, // it counts only what goes to Redis
		Marshal:      json.Marshal,
		Unmarshal:    json.Unmarshal,
	})
	load := func(item *cache.Item) (any, error) { return s.origin.load(ctx, item.Key) }
	return &instance{
		read: func(keys []string) (int64, error) {
			return sum(keys, func(key string) (*product, error) {
				p := new(product)
				return p, c.Once(&cache.Item{Ctx: ctx, Key: key, Value: p, TTL: ttl, Do: load})
			})
		},
		invalidate: func(key string, _ int64) error { return c.Delete(ctx, key) },
		fetches: func() uint64 {
			stats := c.Stats()
			return stats.Hits + stats.Misses
		},
	}, nil
}
