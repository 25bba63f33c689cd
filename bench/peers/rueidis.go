package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
)

// rueidisOptions asks for one connection, which makes the deepest pipelines, and one local cache.
func (r *rig) rueidisOptions() rueidis.ClientOption {
	return rueidis.ClientOption{InitAddress: []string{r.server.Addr()}, ForceSingleClient: true, PipelineMultiplex: -1, ConnWriteTimeout: time.Minute}
}

func openRueidis(flushDelay time.Duration) func(*rig, setup) (*instance, error) {
	return func(r *rig, s setup) (*instance, error) {
		options := r.rueidisOptions()
		options.DisableCache, options.MaxFlushDelay = true, flushDelay
		client, err := rueidis.NewClient(options)
		if err != nil {
			return nil, err
		}
		r.onClose(client.Close)
		return &instance{read: func(keys []string) (int64, error) {
			return sum(keys, func(key string) (*product, error) {
				data, err := client.Do(ctx, client.B().Get().Key(key).Build()).ToString()
				if err == nil {
					return s.decode(data)
				} else if !rueidis.IsRedisNil(err) {
					return nil, err
				}
				p, err := s.origin.load(ctx, key)
				if err != nil {
					return nil, err
				}
				return p, client.Do(ctx, client.B().Set().Key(key).Value(string(encode(p))).Px(ttl).Build()).Error()
			})
		}}, nil
	}
}

func openRueidisAside(r *rig, s setup) (*instance, error) {
	return newRueidisAside(r, s, r.rueidisOptions())
}

// openLeanRueidisAside has buffers to suit a few goroutines, which leaves a megabyte more of a small heap for copies.
func openLeanRueidisAside(flushDelay time.Duration) func(*rig, setup) (*instance, error) {
	return func(r *rig, s setup) (*instance, error) {
		options := r.rueidisOptions()
		options.ReadBufferEachConn, options.WriteBufferEachConn, options.RingScaleEachConn = 32<<10, 32<<10, 8
		options.MaxFlushDelay = flushDelay
		return newRueidisAside(r, s, options)
	}
}

func newRueidisAside(r *rig, s setup, options rueidis.ClientOption) (*instance, error) {
	counter := new(fetchCounter)
	options.CacheSizeEachConn = int(s.localBytes)
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{
		ClientOption: options,
		UseLuaLock:   r.results.Redis < "7", // as its README asks
		ClientBuilder: func(options rueidis.ClientOption) (_ rueidis.Client, err error) {
			if own := options.OnInvalidations; s.heard != nil {
				options.OnInvalidations = func(keys []rueidis.RedisMessage) {
					own(keys)
					s.heard()
				}
			}
			counter.Client, err = rueidis.NewClient(options)
			return counter, err
		},
	})
	if err != nil {
		return nil, err
	}
	r.onClose(client.Close)
	typed := rueidisaside.NewTypedCacheAsideClient(client, func(p *product) (string, error) { return string(encode(p)), nil }, s.decode)
	load := s.origin.load
	return &instance{
		read: func(keys []string) (int64, error) {
			return sum(keys, func(key string) (*product, error) { return typed.Get(ctx, ttl, key, load) })
		},
		invalidate: func(key string, _ int64) error { return typed.Del(ctx, key) },
		fetches:    counter.fetches.Load,
	}, nil
}

// fetchCounter counts what rueidisaside does not: the lookups that its local cache could not answer.
type fetchCounter struct {
	rueidis.Client
	fetches atomic.Uint64
}

func (c *fetchCounter) DoCache(ctx context.Context, cmd rueidis.Cacheable, ttl time.Duration) rueidis.RedisResult {
	result := c.Client.DoCache(ctx, cmd, ttl)
	if !result.IsCacheHit() {
		c.fetches.Add(1)
	}
	return result
}
