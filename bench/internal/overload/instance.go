package overload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/semaphore"

	"github.com/nearcache/nearcache/internal/tasks"
	"github.com/nearcache/nearcache/internal/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const (
	redisTimeout = 100 * time.Millisecond // nearcache's default, and cache-aside gets the same
	ttl          = 2 * time.Hour          // outlasts any run, so that every load is the overload's doing
	setUpTimeout = time.Minute
	originPool   = 64 // connections to the database
)

var padding = strings.Repeat(" row", 64)

func valueOf(key int) string { return strconv.Itoa(key) + padding }

// instance is one process of a service, with its own origin.
type instance struct {
	Config
	get     func(context.Context, int) (string, error)
	pool    *semaphore.Weighted
	loads   atomic.Int64
	closers []io.Closer
}

func newInstance(cfg Config) *instance {
	return &instance{Config: cfg, pool: semaphore.NewWeighted(originPool)}
}

func (in *instance) close() {
	for _, c := range slices.Backward(in.closers) {
		c.Close()
	}
}

func (in *instance) load(ctx context.Context, key int) (string, error) {
	in.loads.Add(1)
	if err := in.pool.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer in.pool.Release(1)
	if !tasks.Sleep(ctx, in.OriginLatency) {
		return "", ctx.Err()
	}
	return valueOf(key), nil
}

// read is nil for the right value in time.
func (in *instance) read(ctx context.Context, key int, due time.Time) error {
	deadline := due.Add(in.Deadline)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	switch value, err := in.get(ctx, key); {
	case err != nil:
		return err
	case strings.TrimSuffix(value, padding) != strconv.Itoa(key):
		return fmt.Errorf("key %d read as %q", key, value)
	case time.Now().After(deadline):
		return context.DeadlineExceeded
	}
	return nil
}

func (in *instance) newCache(ctx context.Context, server testbed.Redis, timeout time.Duration, opts tiered.CacheOptions[int, string]) (*tiered.Cache[int, string], error) {
	rdb := server.Client(testbed.ClientOptions{})
	in.closers = append(in.closers, rdb)
	client, err := tiered.New(rdb, tiered.Options{Service: "overload", RedisTimeout: timeout, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	in.closers = append(in.closers, client)
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	if err := client.WaitConnected(ctx); err != nil {
		return nil, err
	}
	opts.Name, opts.TTL = "row", ttl
	return tiered.NewCache(client, opts)
}

func (in *instance) connectNearcache(ctx context.Context, server testbed.Redis) error {
	if err := in.fillNearcache(ctx, server); err != nil {
		return err
	}
	cache, err := in.newCache(ctx, server, redisTimeout, tiered.CacheOptions[int, string]{Load: in.load})
	if err == nil {
		in.get = cache.Get
	}
	return err
}

// fillNearcache uses another instance, so that the one that is measured starts with no local copies.
func (in *instance) fillNearcache(ctx context.Context, server testbed.Redis) error {
	filler := newInstance(in.Config)
	defer filler.close()
	cache, err := filler.newCache(ctx, server, setUpTimeout, tiered.CacheOptions[int, string]{
		Admit: tiered.AdmitNone, LoadTimeout: setUpTimeout,
		LoadMany: func(_ context.Context, keys []int) (map[int]string, error) {
			values := make(map[int]string, len(keys))
			for _, key := range keys {
				values[key] = valueOf(key)
			}
			return values, nil
		},
	})
	if err != nil {
		return err
	}
	return cache.Warm(ctx, func(yield func(int) bool) {
		for key := 0; key < in.Keys && yield(key); key++ {
		}
	})
}

func (in *instance) connectCacheAside(ctx context.Context, server testbed.Redis) error {
	rdb := redis.NewClient(&redis.Options{Addr: server.Addrs()[0], ContextTimeoutEnabled: true})
	in.closers = append(in.closers, rdb)
	pipe := rdb.Pipeline()
	for key := range in.Keys {
		if pipe.Set(ctx, strconv.Itoa(key), valueOf(key), ttl); pipe.Len() == 1000 || key == in.Keys-1 {
			if _, err := pipe.Exec(ctx); err != nil {
				return err
			}
		}
	}
	in.get = func(ctx context.Context, key int) (string, error) {
		asking, cancel := context.WithTimeout(ctx, redisTimeout)
		defer cancel()
		value, missed := rdb.Get(asking, strconv.Itoa(key)).Result()
		if missed == nil {
			return value, nil
		}
		value, err := in.load(ctx, key)
		if err == nil && errors.Is(missed, redis.Nil) {
			rdb.Set(asking, strconv.Itoa(key), value, ttl)
		}
		return value, err
	}
	return nil
}
