package way

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/tiered"
)

// plain is cache-aside as it is usually written: GET, load and SET on a miss, DEL after a commit.
// It caches not-found as the zero value.
type plain struct {
	Setup
	rdb                                    *redis.Client
	hits, misses, invalidated, redisErrors atomic.Int64
}

func openPlain(ctx context.Context, rdb *redis.Client, setup Setup) (Instance, error) {
	return &plain{Setup: setup, rdb: rdb}, rdb.Ping(ctx).Err()
}

func (p *plain) Get(ctx context.Context, key string) (value origin.Value, err error) {
	redisKey := p.RedisKey(origin.Tenant(ctx), key)
	data, err := p.rdb.Get(ctx, redisKey).Bytes()
	if p.note(err) == nil {
		p.hits.Add(1)
		err = json.Unmarshal(data, &value)
	} else {
		p.misses.Add(1)
		if value, err = p.Origin.Load(ctx, key); err == nil || errors.Is(err, tiered.ErrNotFound) {
			_ = p.note(p.set(ctx, p.rdb, redisKey, value))
		}
	}
	if err == nil && value.Version == 0 {
		err = tiered.ErrNotFound
	}
	return value, err
}

func (p *plain) GetMany(ctx context.Context, keys []string) (map[string]origin.Value, error) {
	tenant, redisKeys := origin.Tenant(ctx), make([]string, len(keys))
	for i, key := range keys {
		redisKeys[i] = p.RedisKey(tenant, key)
	}
	replies, err := p.rdb.MGet(ctx, redisKeys...).Result()
	if p.note(err) != nil {
		replies = make([]any, len(keys))
	}
	values := make(map[string]origin.Value, len(keys))
	var missing []string
	for i, reply := range replies {
		var value origin.Value
		if data, hit := reply.(string); !hit {
			missing = append(missing, keys[i])
		} else if err := json.Unmarshal([]byte(data), &value); err != nil {
			return nil, err
		} else if value.Version > 0 {
			values[keys[i]] = value
		}
	}
	p.hits.Add(int64(len(keys) - len(missing)))
	if len(missing) == 0 {
		return values, nil
	}
	p.misses.Add(int64(len(missing)))
	loaded, err := p.Origin.LoadMany(ctx, missing)
	if err != nil {
		return nil, err
	}
	pipe := p.rdb.Pipeline()
	for _, key := range missing {
		value, found := loaded[key]
		if found {
			values[key] = value
		}
		_ = p.set(ctx, pipe, p.RedisKey(tenant, key), value) // Exec reports it
	}
	_, err = pipe.Exec(ctx)
	_ = p.note(err)
	return values, nil
}

func (p *plain) set(ctx context.Context, to redis.Cmdable, redisKey string, value origin.Value) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if value.Version == 0 {
		return to.Set(ctx, redisKey, data, p.NotFoundTTL).Err()
	}
	return to.Set(ctx, redisKey, data, p.TTL).Err()
}

// Warm does nothing: cache-aside fills on demand.
func (p *plain) Warm(context.Context, []string) error { return nil }

func (p *plain) Invalidate(ctx context.Context, change Change) error {
	keys := change.Pages
	if keys == nil {
		keys = slices.Collect(maps.Keys(change.Versions))
	}
	redisKeys := make([]string, len(keys))
	for i, key := range keys {
		redisKeys[i] = p.RedisKey(origin.Tenant(ctx), key)
	}
	p.invalidated.Add(int64(len(redisKeys)))
	return p.note(p.rdb.Del(ctx, redisKeys...).Err())
}

// note counts err if it is a fault, and returns it.
func (p *plain) note(err error) error {
	if err != nil && !errors.Is(err, redis.Nil) && p.redisErrors.Add(1) == 1 {
		p.Logger.Warn("a Redis command failed", "error", err)
	}
	return err
}

func (p *plain) Counts() Counts {
	return Counts{Redis: p.hits.Load(), Misses: p.misses.Load(), Invalidated: p.invalidated.Load(), RedisErrors: p.redisErrors.Load()}
}

func (p *plain) Close() {}
