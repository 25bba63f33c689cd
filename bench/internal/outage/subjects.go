package outage

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/tasks"
	"github.com/nearcache/nearcache/internal/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const (
	redisTimeout = 100 * time.Millisecond // nearcache's default, and cache-aside gets the same
	ttl          = 2 * time.Hour          // outlasts any run, so that every load is the outage's doing
	setUpTimeout = 30 * time.Second
)

type getter func(context.Context, int) (string, error)

// subject is a way to cache, with its own instances and its own origin.
type subject struct {
	Config
	meter     *meter
	instances []getter
	closers   []io.Closer
}

func newSubject(cfg Config, seconds int) *subject {
	return &subject{Config: cfg, meter: newMeter(seconds)}
}

func (s *subject) close() {
	for _, c := range slices.Backward(s.closers) {
		c.Close()
	}
}

func valueOf(key int) string { return "row " + strconv.Itoa(key) }

// origin returns one instance's loader.
func (s *subject) origin() getter {
	var running atomic.Int64
	return func(ctx context.Context, key int) (string, error) {
		s.meter.load(running.Add(1))
		defer running.Add(-1)
		if !tasks.Sleep(ctx, s.OriginLatency) {
			return "", ctx.Err()
		}
		return valueOf(key), nil
	}
}

func (s *subject) newCache(ctx context.Context, rdb redis.UniversalClient, timeout time.Duration, opts tiered.CacheOptions[int, string]) (*tiered.Cache[int, string], error) {
	s.closers = append(s.closers, rdb)
	client, err := tiered.New(rdb, tiered.Options{Service: "outage", RedisTimeout: timeout, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, client)
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	if err := client.WaitConnected(ctx); err != nil {
		return nil, err
	}
	opts.Name, opts.TTL = "row", ttl
	return tiered.NewCache(client, opts)
}

func (s *subject) connectNearcache(ctx context.Context, server testbed.Redis, proxy *testbed.Proxy) error {
	// Another instance fills Redis, so those that are measured start with no local copies.
	filler, err := s.newCache(ctx, server.Client(testbed.ClientOptions{}), setUpTimeout, tiered.CacheOptions[int, string]{
		Admit: tiered.AdmitNone, Load: func(_ context.Context, key int) (string, error) { return valueOf(key), nil },
	})
	if err != nil {
		return err
	}
	err = filler.Warm(ctx, func(yield func(int) bool) {
		for key := 0; key < s.Keys && yield(key); key++ {
		}
	})
	if err != nil {
		return err
	}
	for range s.Instances {
		rdb := server.Client(testbed.ClientOptions{Proxy: proxy})
		cache, err := s.newCache(ctx, rdb, redisTimeout, tiered.CacheOptions[int, string]{Load: s.origin(), MaxLoads: s.MaxLoads})
		if err != nil {
			return err
		}
		s.instances = append(s.instances, cache.Get)
	}
	return nil
}

func asideKey(key int) string { return "aside:" + strconv.Itoa(key) }

func (s *subject) connectCacheAside(ctx context.Context, server testbed.Redis, proxy *testbed.Proxy) error {
	filler := server.Client(testbed.ClientOptions{})
	defer filler.Close()
	pipe := filler.Pipeline()
	for key := range s.Keys {
		if pipe.Set(ctx, asideKey(key), valueOf(key), ttl); pipe.Len() == 1000 || key == s.Keys-1 {
			if _, err := pipe.Exec(ctx); err != nil {
				return err
			}
		}
	}
	for range s.Instances {
		// With go-redis's defaults every read would hang for seconds, which would be too easy to beat.
		rdb := redis.NewClient(&redis.Options{Addr: server.Addrs()[0], Dialer: proxy.Dial, ContextTimeoutEnabled: true})
		s.closers, s.instances = append(s.closers, rdb), append(s.instances, cacheAside(rdb, s.origin()))
	}
	return nil
}

func cacheAside(rdb *redis.Client, load getter) getter {
	return func(ctx context.Context, key int) (string, error) {
		asking, cancel := context.WithTimeout(ctx, redisTimeout)
		defer cancel()
		value, missed := rdb.Get(asking, asideKey(key)).Result()
		if missed == nil {
			return value, nil
		}
		value, err := load(ctx, key)
		if err == nil && errors.Is(missed, redis.Nil) {
			rdb.Set(asking, asideKey(key), value, ttl)
		}
		return value, err
	}
}
