package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// memoryTrials are the uses that are hardest on LocalBytes.
func memoryTrials() []trial {
	hard := func(name string, localBytes int64, use func(*rig, *tiered.Client) error) trial {
		return trial{"Heap in hard cases", "memory/" + name, two, func(r *rig) error { return heapInUse(r, r.scaledBytes(localBytes), use) }}
	}
	text := func(bytes int) func() string { return func() string { return strings.Repeat("x", bytes) } }
	return []trial{
		hard("zones", 8<<20, func(r *rig, c *tiered.Client) error {
			at := time.Unix(1e9, 0).In(time.FixedZone("", 19800))
			return readKeys(c, "times", r.scaled(1000), 0, ttl, func() []time.Time { return slices.Repeat([]time.Time{at}, 100) })
		}),
		hard("long-keys", 8<<20, func(r *rig, c *tiered.Client) error {
			return readKeys(c, "long", r.scaled(1000), 32<<10, ttl, text(10))
		}),
		hard("400-caches", 16<<20, func(r *rig, c *tiered.Client) (err error) {
			for i := range r.scaled(400) {
				err = errors.Join(err, readKeys(c, "cache"+strconv.Itoa(i), 100/r.shrink, 0, ttl, text(500)))
			}
			return err
		}),
		hard("turnover", 8<<20, func(r *rig, c *tiered.Client) error {
			return readKeys(c, "brief", r.scaled(150_000), 0, 5*time.Second, text(10))
		}),
		hard("tiny-then-large", 8<<20, func(r *rig, c *tiered.Client) error {
			return errors.Join(readKeys(c, "tiny", r.scaled(40_000), 0, ttl, text(10)), readKeys(c, "large", r.scaled(4000), 0, ttl, text(20_000)))
		}),
		hard("1TiB-unused", 1<<40, func(*rig, *tiered.Client) error { return nil }),
	}
}

// heapInUse counts a whole instance, connections included. It makes one round.
func heapInUse(r *rig, localBytes int64, use func(*rig, *tiered.Client) error) error {
	before := liveHeap()
	client, err := tiered.New(r.goRedis(nil), tiered.Options{
		Service: "memory", LocalBytes: localBytes, RedisTimeout: 10 * time.Second, MaxStaleness: time.Minute, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	defer client.Close()
	if err := errors.Join((&near{client: client}).settle(), use(r, client)); err != nil {
		return err
	}
	var measured row
	heap := liveHeap() - before
	measured.add(ourHeap.of(heap/(1<<20)), sample{heapShare, heap / float64(localBytes), withinBudget})
	return r.report(2, "", measured)
}

// readKeys makes a cache that admits every key, and reads each of n once, in batches.
func readKeys[V any](c *tiered.Client, name string, n, keyBytes int, localTTL time.Duration, value func() V) error {
	cache, err := tiered.NewCache(c, tiered.CacheOptions[string, V]{
		Name: name, Admit: tiered.AdmitAll, TTL: ttl, LocalTTL: localTTL,
		LoadMany: func(_ context.Context, keys []string) (map[string]V, error) {
			values := map[string]V{}
			for _, key := range keys {
				values[key] = value()
			}
			return values, nil
		},
	})
	for from := 0; from < n && err == nil; from += 100 {
		var keys []string
		for id := from; id < min(from+100, n); id++ {
			keys = append(keys, strconv.Itoa(id)+strings.Repeat("k", keyBytes))
		}
		_, err = cache.GetMany(ctx, keys)
	}
	return err
}
