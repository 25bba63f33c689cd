// Package rivals sets up what the outage and overload scenarios compare: instances of nearcache and of plain cache-aside,
// on a Redis that holds every key.
package rivals

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const (
	redisTimeout = 100 * time.Millisecond // nearcache's default, and cache-aside gets the same
	ttl          = 2 * time.Hour          // outlasts any run, so that every load is the scenario's doing
	setUpTimeout = time.Minute
)

// StartServer takes the value of -server.
func StartServer(kind string) (testbed.Redis, error) {
	switch kind {
	case "real":
		return testbed.StartServer()
	case "embedded":
		return testbed.StartEmbedded(100 * time.Millisecond)
	}
	return nil, fmt.Errorf("-server must be embedded or real, not %q", kind)
}

// Getter reads a key.
type Getter func(context.Context, int) (string, error)

// Fleet owns the connections of some instances.
type Fleet struct {
	Server   testbed.Redis
	Proxy    *testbed.Proxy // that the instances go through; may be nil
	Keys     int
	ValueOf  func(int) string
	MaxLoads int // nearcache's

	closers []io.Closer
}

// Close closes every instance.
func (f *Fleet) Close() {
	for _, c := range slices.Backward(f.closers) {
		c.Close()
	}
}

// Nearcache fills Redis, and returns an instance for each loader. They start with no local copies.
func (f *Fleet) Nearcache(ctx context.Context, loaders ...Getter) (instances []Getter, err error) {
	if err := f.fillNearcache(ctx); err != nil {
		return nil, err
	}
	for _, load := range loaders {
		cache, err := f.newCache(ctx, redisTimeout, tiered.CacheOptions[int, string]{Load: load, MaxLoads: f.MaxLoads})
		if err != nil {
			return nil, err
		}
		instances = append(instances, cache.Get)
	}
	return instances, nil
}

func (f *Fleet) newCache(ctx context.Context, timeout time.Duration, opts tiered.CacheOptions[int, string]) (*tiered.Cache[int, string], error) {
	rdb := f.Server.Client(testbed.ClientOptions{Proxy: f.Proxy})
	f.closers = append(f.closers, rdb)
	client, err := tiered.New(rdb, tiered.Options{Service: "rival", RedisTimeout: timeout, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	f.closers = append(f.closers, client)
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	if err := client.WaitConnected(ctx); err != nil {
		return nil, err
	}
	opts.Name, opts.TTL = "row", ttl
	return tiered.NewCache(client, opts)
}

func (f *Fleet) fillNearcache(ctx context.Context) error {
	filler := Fleet{Server: f.Server}
	defer filler.Close()
	cache, err := filler.newCache(ctx, setUpTimeout, tiered.CacheOptions[int, string]{
		Admit: tiered.AdmitNone, LoadTimeout: setUpTimeout,
		LoadMany: func(_ context.Context, keys []int) (map[int]string, error) {
			values := make(map[int]string, len(keys))
			for _, key := range keys {
				values[key] = f.ValueOf(key)
			}
			return values, nil
		},
	})
	if err != nil {
		return err
	}
	return cache.Warm(ctx, func(yield func(int) bool) {
		for key := 0; key < f.Keys && yield(key); key++ {
		}
	})
}

// CacheAside is Nearcache for a GET, and a SET after a miss.
func (f *Fleet) CacheAside(ctx context.Context, loaders ...Getter) (instances []Getter, err error) {
	filler := f.Server.Client(testbed.ClientOptions{})
	defer filler.Close()
	pipe := filler.Pipeline()
	for key := range f.Keys {
		if pipe.Set(ctx, strconv.Itoa(key), f.ValueOf(key), ttl); pipe.Len() == 1000 || key == f.Keys-1 {
			if _, err := pipe.Exec(ctx); err != nil {
				return nil, err
			}
		}
	}
	for _, load := range loaders {
		// With go-redis's defaults a read of a dark Redis would hang for seconds, which would be too easy to beat.
		opts := redis.Options{Addr: f.Server.Addrs()[0], ContextTimeoutEnabled: true}
		if f.Proxy != nil {
			opts.Dialer = f.Proxy.Dial
		}
		rdb := redis.NewClient(&opts)
		f.closers, instances = append(f.closers, rdb), append(instances, cacheAside(rdb, load))
	}
	return instances, nil
}

func cacheAside(rdb *redis.Client, load Getter) Getter {
	return func(ctx context.Context, key int) (string, error) {
		asking, cancel := context.WithTimeout(ctx, redisTimeout)
		defer cancel()
		value, missed := rdb.Get(asking, strconv.Itoa(key)).Result()
		if missed == nil {
			return value, nil
		}
		value, err := load(ctx, key)
		if err == nil && errors.Is(missed, redis.Nil) {
			rdb.Set(asking, strconv.Itoa(key), value, ttl)
		}
		return value, err
	}
}

// Way is Nearcache or CacheAside.
type Way func(*Fleet, context.Context, ...Getter) ([]Getter, error)
