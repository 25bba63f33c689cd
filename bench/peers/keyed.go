package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/maypok86/otter/v2"

	"github.com/nearcache/nearcache/tiered"
)

// These cases are local hits whose key is more than a string, beside otter with a key that holds the same.

type offerKey struct {
	Shop string
	Item int64
}

func keyedTrials() []trial {
	return []trial{
		{"Local hit, other keys", "keyed/struct", two, func(r *rig) error { return keyedHits(r, openByStruct) }},
		{"Local hit, other keys", "keyed/tenant", two, func(r *rig) error { return keyedHits(r, openByTenant) }},
	}
}

// keyed reads the ith of some keys.
type keyed struct {
	get   func(i int) (*product, error)
	stats func() tiered.Stats
}

func openByStruct(r *rig, o *origin, keys []offerKey) (keyed, error) {
	client, err := r.client(o, tiered.Options{})
	if err != nil {
		return keyed{}, err
	}
	cache, err := tiered.NewCache(client, tiered.CacheOptions[offerKey, *product]{
		Name: "offer", Admit: tiered.AdmitAll, TTL: ttl, LocalTTL: ttl, Shared: true,
		Load: func(_ context.Context, key offerKey) (*product, error) { return o.row(int(key.Item)), nil },
	})
	return keyed{func(i int) (*product, error) { return cache.Get(ctx, keys[i]) }, cache.Stats}, errors.Join(err, client.WaitConnected(ctx))
}

func openByTenant(r *rig, o *origin, keys []offerKey) (keyed, error) {
	client, err := r.client(o, tiered.Options{Tenant: func(ctx context.Context) string { return ctx.Value(tenantKey{}).(string) }})
	if err != nil {
		return keyed{}, err
	}
	cache, err := tiered.NewCache(client, tiered.CacheOptions[int64, *product]{
		Name: "offer", Scope: tiered.ScopeTenant, Admit: tiered.AdmitAll, TTL: ttl, LocalTTL: ttl, Shared: true,
		Load: func(_ context.Context, item int64) (*product, error) { return o.row(int(item)), nil },
	})
	contexts := make([]context.Context, len(keys))
	for i, key := range keys {
		contexts[i] = context.WithValue(ctx, tenantKey{}, key.Shop)
	}
	return keyed{func(i int) (*product, error) { return cache.Get(contexts[i], keys[i].Item) }, cache.Stats}, errors.Join(err, client.WaitConnected(ctx))
}

func keyedHits(r *rig, open func(*rig, *origin, []offerKey) (keyed, error)) error {
	const shops = 100
	rows := r.scaled(hitKeys)
	o, keys := r.origin(rows, sized(valueSizes[0])), make([]offerKey, rows)
	peer := otter.Must(&otter.Options[offerKey, *product]{MaximumSize: 2 * rows, ExpiryCalculator: otter.ExpiryWriting[offerKey, *product](ttl)})
	r.onClose(func() { peer.StopAllGoroutines() })
	for i := range keys {
		keys[i] = offerKey{"shop-" + strconv.Itoa(i%shops), int64(i)}
		peer.Set(keys[i], o.row(i))
	}
	ours, err := open(r, o, keys)
	if err == nil {
		err = forEach(rows, 8, func(i int) error { return errOf(ours.get(i)) })
	}
	if err != nil {
		return err
	}
	round := func(get func(i int) (*product, error)) (tally, error) {
		return flatOut(r.round, workers(2, func(n int) worker {
			ids := zipf(rows, r.scaled(1<<16), uint64(n))
			return func() (int, error) {
				for _, id := range ids {
					if p, err := get(id); err != nil || p.Version != int64(id+1) {
						return 0, errors.Join(err, errors.New("a wrong value"))
					}
				}
				return len(ids), nil
			}
		}))
	}
	return r.compare(entrant{name: "nearcache", round: func() ([]sample, error) {
		before := ours.stats().LocalHits
		done, err := round(ours.get)
		return []sample{readRate.of(done.rate()), {localShare, percent(float64(ours.stats().LocalHits-before), done.ops), nearlyAll}}, err
	}}, entrant{name: "otter", round: func() ([]sample, error) {
		done, err := round(func(i int) (*product, error) {
			p, _ := peer.GetIfPresent(keys[i])
			return p, nil
		})
		return []sample{readRate.of(done.rate())}, err
	}})
}
