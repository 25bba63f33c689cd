package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const (
	evictedWitnesses = "evicted witnesses and pulse"
	floodedWitnesses = "evicted witnesses in a flood of deletions"
)

// evicted notes the keys that a shard has lost since from. An eviction excuses nothing of any other key.
func (s *servers) evicted(sh shard, from mono.Time, keys []string) {
	gone, tokens := map[string]bool{}, false
	for _, key := range keys {
		key, _, _ = strings.Cut(key, ":{")
		gone[key], tokens = true, tokens || isToken(key)
	}
	// A token remembers a bump for all the rows under it.
	covers := func(r *row) bool { return sh.holds(r) && (tokens || gone[r.key]) }
	s.round.checker.allow(window{limit: FenceLost, from: from, to: mono.Now(), covers: covers, evicted: gone})
}

func isToken(key string) bool {
	return strings.Contains(key, ":#cache:") || strings.Contains(key, ":#ns:") || strings.Contains(key, ":#all")
}

// evictAtRandom has Redis itself evict, and tell what.
func (s *servers) evictAtRandom(ctx context.Context, rng *rand.Rand, sh shard) error {
	admin, from := sh.primary.Admin(), mono.Now()
	if err := admin.ConfigSet(ctx, "notify-keyspace-events", "Ee").Err(); err != nil {
		return err
	}
	events := admin.Subscribe(ctx, "__keyevent@0__:evicted")
	defer events.Close()
	if _, err := events.ReceiveTimeout(ctx, patience); err != nil {
		return err
	}
	if err := errors.Join(squeeze(ctx, rng, admin, "allkeys-random", 0.95), events.Ping(ctx)); err != nil {
		return err
	}
	var keys []string
	for {
		event, err := events.ReceiveTimeout(ctx, patience)
		message, ok := event.(*redis.Message)
		if !ok { // the pong, which follows them all
			s.evicted(sh, from, keys)
			return err
		}
		keys = append(keys, message.Payload)
	}
}

// evict removes about one in every so many of the keys that match a pattern, as a policy might that happens on those.
func (s *servers) evict(ctx context.Context, rng *rand.Rand, sh shard, oneIn int, patterns ...string) error {
	admin := sh.primary.Admin()
	var keys []string
	for _, pattern := range patterns {
		found, err := admin.Keys(ctx, service+pattern).Result()
		if err != nil {
			return err
		}
		keys = append(keys, found...)
	}
	keys = slices.DeleteFunc(keys, func(string) bool { return rng.IntN(oneIn) > 0 })
	defer s.evicted(sh, mono.Now(), keys)
	_, err := admin.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, key := range keys {
			pipe.Del(ctx, key) // one at a time, since their slots differ
		}
		return nil
	})
	return err
}

func (s *servers) evictRecords(ctx context.Context, rng *rand.Rand, sh shard) error {
	return s.evict(ctx, rng, sh, 4, ":[^#]*:[0-9]*")
}

func (s *servers) evictTokens(ctx context.Context, rng *rand.Rand, sh shard) error {
	return s.evict(ctx, rng, sh, 8, "*:#cache:*", "*:#ns:*", "*:#all*")
}

// evictWitnesses loses no value and no write, so it excuses nothing.
func (s *servers) evictWitnesses(ctx context.Context, rng *rand.Rand, sh shard) error {
	for range 4 {
		if err := s.evict(ctx, rng, sh, 2, ":#witness:*", ":#pulse*", ":#caches"); err != nil {
			return err
		}
		tasks.Sleep(ctx, between(rng, 0, maxStaleness/2))
	}
	return nil
}

// flood evicts the witnesses while a further Writer has more deletions under way than its journal holds.
func (s *servers) flood(ctx context.Context, rng *rand.Rand, sh shard) error {
	const callers, keysEach, keyBytes = 200, 256, 450
	rdb := s.Client(testbed.ClientOptions{})
	defer rdb.Close()
	opts := options
	opts.RedisTimeout = patience / 10
	writer, err := tiered.NewWriter(rdb, opts)
	if err != nil {
		return err
	}
	cache, err := tiered.NewCacheWriter(writer, tiered.CacheWriterOptions[string]{Name: "flood", Scope: tiered.ScopeGlobal, FenceTTL: maxStaleness})
	if err != nil {
		return errors.Join(err, writer.Close())
	}

	flooding, ebb := context.WithCancel(ctx)
	var evicting, deleting errgroup.Group
	evicting.Go(func() (err error) {
		for err == nil && tasks.Sleep(flooding, 50*time.Millisecond) {
			err = s.evict(ctx, rng, sh, 1, ":#witness:*")
		}
		return err
	})
	keys := make([]string, keysEach)
	for i := range keys {
		keys[i] = fmt.Sprintf("%0*d", keyBytes, i)
	}
	for range callers {
		deleting.Go(func() error {
			err := errors.Join(cache.DeleteMany(ctx, keys), cache.DeleteMany(ctx, keys))
			if errors.Is(err, tiered.ErrDeferred) {
				return nil
			}
			return err
		})
	}
	err = deleting.Wait()
	ebb()
	draining, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return errors.Join(err, evicting.Wait(), writer.Shutdown(draining))
}
