package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/tiered"
)

// These cases measure what each call costs Redis and its own process, for one goroutine, beside the same work by hand.

const (
	batchKeys = 100
	txKeys    = 10
)

var (
	redisCPUPerKey = metric{"Redis CPU per key", "µs"}
	ownCPUPerKey   = metric{"own CPU per key", "µs"}
	keyRate        = metric{Name: "keys/s"}
)

// A call is one kind of work, on so many keys at a time.
type call struct {
	name  string
	keys  int
	sized bool // it carries values, and so is run at two sizes
	cold  bool // each key is one that Redis has never had
	warm  bool // each key is one that Redis has
	goal  *goal

	near   func(n *near, o *origin, keys []string) error
	byHand func(rdb *redis.Client, o *origin, keys []string) error
}

var calls = []call{
	{name: "cold-getmany", keys: batchKeys, sized: true, cold: true, goal: atMost(4), near: getMany, byHand: getManyByHand},
	{
		name: "cold-get", keys: 1, sized: true, cold: true, goal: atMost(2.5),
		near: func(n *near, _ *origin, keys []string) error { return errOf(n.read(keys)) },
		byHand: func(rdb *redis.Client, o *origin, keys []string) error {
			return errOf(cacheAside(rdb, setup{origin: o}).read(keys))
		},
	},
	{name: "warm-getmany", keys: batchKeys, sized: true, warm: true, near: getMany, byHand: getManyByHand},
	{
		name: "set", keys: 1, sized: true, goal: atMost(5),
		near:   func(n *near, o *origin, keys []string) error { return n.cache.Set(ctx, keys[0], o.changed(0)) },
		byHand: announced(func(p redis.Pipeliner, o *origin, key string) { p.Set(ctx, key, encode(o.changed(0)), ttl) }),
	},
	{
		name: "delete", keys: 1,
		near:   func(n *near, _ *origin, keys []string) error { return n.cache.Delete(ctx, keys[0]) },
		byHand: announced(deleteKey),
	},
	{
		name: "bump", keys: 1,
		near:   func(n *near, _ *origin, keys []string) error { return n.cache.Bump(ctx, keys[0]) },
		byHand: announced(func(p redis.Pipeliner, _ *origin, key string) { p.Incr(ctx, key) }),
	},
	{name: "tx", keys: txKeys, near: invalidateInTx, byHand: announced(deleteKey)},
}

func errOf[T any](_ T, err error) error { return err }

func deleteKey(p redis.Pipeliner, _ *origin, key string) { p.Del(ctx, key) }

// announced writes each key and publishes once, in one pipeline.
func announced(write func(p redis.Pipeliner, o *origin, key string)) func(*redis.Client, *origin, []string) error {
	return func(rdb *redis.Client, o *origin, keys []string) error {
		return errOf(rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
			for _, key := range keys {
				write(p, o, key)
			}
			return p.Publish(ctx, o.keys[0], keys[0]).Err()
		}))
	}
}

func invalidateInTx(n *near, o *origin, keys []string) error {
	inside, tx := n.client.Begin(ctx)
	var err error
	for _, key := range keys {
		err = errors.Join(err, n.cache.Invalidate(inside, key, o.commit(0)))
	}
	return errors.Join(err, tx.Commit(ctx))
}

func getMany(n *near, _ *origin, keys []string) error {
	found, err := n.cache.GetMany(ctx, keys)
	if err == nil && len(found) != len(keys) {
		err = fmt.Errorf("got %d values for %d keys", len(found), len(keys))
	}
	return err
}

func getManyByHand(rdb *redis.Client, o *origin, keys []string) error {
	replies, err := rdb.MGet(ctx, keys...).Result()
	found, fills := make(map[string]*product, len(keys)), rdb.Pipeline()
	for i := 0; i < len(replies) && err == nil; i++ {
		if data, hit := replies[i].(string); hit {
			found[keys[i]], err = decode(data)
		} else {
			found[keys[i]], err = o.load(ctx, keys[i])
			fills.Set(ctx, keys[i], encode(found[keys[i]]), ttl)
		}
	}
	return errors.Join(err, errOf(fills.Exec(ctx)))
}

func (o *origin) loadMany(ctx context.Context, keys []string) (_ map[string]*product, err error) {
	rows := make(map[string]*product, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		rows[keys[i]], err = o.load(ctx, keys[i])
	}
	return rows, err
}

// changed commits to a row, and returns it.
func (o *origin) changed(id int) *product {
	o.commit(id)
	return o.row(id)
}

func callTrials() (trials []trial) {
	for _, c := range calls {
		for _, size := range valueSizes[:2] {
			name := "calls/" + c.name
			if c.sized {
				name += "/" + byteSize(size)
			} else if size != valueSizes[0] {
				continue
			}
			trials = append(trials, trial{"What a call costs", name, two, func(r *rig) error { return c.compare(r, size) }})
		}
	}
	return trials
}

func (c call) compare(r *rig, size int) error {
	const rows = 10 * batchKeys
	ours, theirs, rdb := r.origin(rows, sized(size)), r.origin(rows, sized(size)), r.goRedis(nil)
	opts := cacheOptions{LoadMany: ours.loadMany}
	if c.warm {
		opts.Admit = tiered.AdmitNone
	}
	n, err := r.near(ours, tiered.Options{}, opts)
	// A write's message goes to one subscriber on both sides.
	if _, errListening := openPublisher(true)(r, setup{origin: theirs}); err != nil || errListening != nil {
		return errors.Join(err, errListening)
	}
	entrants := []entrant{
		{name: "nearcache", round: c.round(r, ours, func(keys []string) error { return c.near(n, ours, keys) })},
		{"by hand", c.round(r, theirs, func(keys []string) error { return c.byHand(rdb, theirs, keys) }), c.goal},
	}
	if c.cold && c.keys == 1 {
		o := r.origin(rows, sized(size))
		aside, err := openRueidisAside(r, setup{origin: o, localBytes: 64 << 20})
		if err != nil {
			return err
		}
		entrants = append(entrants, entrant{name: "rueidisaside", round: c.round(r, o, func(keys []string) error { return errOf(aside.read(keys)) })})
	}
	return r.compare(entrants...)
}

// round goes through o's keys again and again. A cold call gives them a new prefix each time.
func (c call) round(r *rig, o *origin, do func(keys []string) error) func() ([]sample, error) {
	var done int
	next := func() (int, error) {
		keys := slices.Clone(o.keys[done%len(o.keys):][:c.keys])
		for i := 0; c.cold && i < len(keys); i++ {
			keys[i] = strconv.Itoa(done/len(o.keys)) + keys[i]
		}
		done += c.keys
		return c.keys, do(keys)
	}
	return func() ([]sample, error) {
		for c.warm && done < len(o.keys) {
			if err := errOf(next()); err != nil {
				return nil, err
			}
		}
		before, own, loads := r.usage(), processCPU(), o.loads.Load()
		tally, err := flatOut(r.round, []worker{next})
		own, used := processCPU()-own, r.usage().since(before)
		if loaded := float64(o.loads.Load() - loads); err == nil && (c.cold && loaded != tally.ops || !c.cold && loaded != 0) {
			err = fmt.Errorf("%v keys made %v loads", tally.ops, loaded)
		}
		return []sample{redisCPUPerKey.of(used.cpuMicros / tally.ops), ownCPUPerKey.of(1e6 * own.Seconds() / tally.ops), keyRate.of(tally.rate())}, err
	}
}
