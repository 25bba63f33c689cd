package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

var (
	heapShare     = metric{"live heap ÷ LocalBytes", "×"}
	reportedShare = metric{"reported ÷ LocalBytes", "×"}
	redisPerKey   = metric{"Redis memory per key", "B"}
	dropTime      = metric{"DropTenant", "µs"}
	withinBudget  = atMost(1.25)
)

func growthTrials() []trial {
	heap := func(shape string, template product) []trial {
		return tenfold("Heap with a full local tier", "heap/"+shape+"/%sMiB", 8, func(r *rig, mib int) error { return fullTier(r, template, int64(mib)<<20) })
	}
	return slices.Concat(
		tenfold("More keys of 5 KB, with default options", "keys/%s", 30_000, moreKeys),
		tenfold("Invalidate as more is cached", "cached/%s", 30_000, moreCached),
		tenfold("More tenants", "tenants/%s", 1000, moreTenants),
		tenfold("A hot key while other keys are written", "writes/%s", 1000, moreWrites),
		heap("200B", sized(200)), heap("20KB", sized(20_000)), heap("fragmented", fragmented()),
	)
}

// fill puts every row in Redis, and returns the memory that each takes there.
func (r *rig) fill(o *origin) (sample, error) {
	before := r.usage()
	err := r.briefly(func() error {
		n, err := r.near(o, tiered.Options{}, cacheOptions{})
		if err != nil {
			return err
		}
		return forEach(len(o.keys), many, func(id int) error { return n.cache.Set(ctx, o.keys[id], o.row(id)) })
	})
	return redisPerKey.of(r.usage().since(before).memory / float64(len(o.keys))), err
}

// localRound measures reads as fast as they go, and how many of them n answers locally.
func (n *near) localRound(d time.Duration, crew []worker) ([]sample, error) {
	before := n.fetches()
	done, err := flatOut(d, crew)
	return []sample{readRate.of(done.rate()), localShare.of(100 - percent(float64(n.fetches()-before), done.ops))}, err
}

func moreKeys(r *rig, rows int) error {
	rows = r.scaled(rows)
	o, localBytes := r.origin(rows, sized(5000)), r.scaledBytes(64<<20)
	perKey, err := r.fill(o)
	if err != nil {
		return err
	}
	// The readers are made first, so that their keys do not count as the instance's heap.
	in := new(instance)
	ids := slices.Collect(slices.Chunk(zipf(rows, r.scaled(16_000)*many, 1), r.scaled(16_000)))
	crew := workers(many, func(i int) worker { return reader(in, o, ids[i], 8) })
	before := liveHeap()
	n, err := r.near(o, tiered.Options{LocalBytes: localBytes}, cacheOptions{})
	if err != nil {
		return err
	}
	*in = n.instance
	return r.measure(func() ([]sample, error) {
		samples, err := n.localRound(5*r.round, crew)
		return append(samples, sample{heapShare, (liveHeap() - before) / float64(localBytes), withinBudget}, perKey), err
	})
}

// moreCached holds every row in both tiers, and writes the same few at each size.
func moreCached(r *rig, rows int) error {
	rows = r.scaled(rows)
	o := r.origin(rows, sized(200))
	perKey, err := r.fill(o)
	if err != nil {
		return err
	}
	n, err := r.near(o, tiered.Options{LocalBytes: 512 << 20}, cacheOptions{Admit: tiered.AdmitAll, LocalTTL: ttl})
	if err != nil {
		return err
	}
	if err := n.warm(o, rows, many); err != nil {
		return err
	}
	round := r.writeRound(writers(&n.instance, o, 0, r.scaled(1000), many))
	return r.measure(func() ([]sample, error) {
		samples, err := round()
		return append(samples, perKey), err
	})
}

type tenantKey struct{}

// moreTenants spreads the same rows over more tenants.
func moreTenants(r *rig, tenants int) error {
	const batch = 64
	rows := r.scaled(30_000)
	o, contexts := r.origin(rows, sized(200)), make([]context.Context, r.scaled(tenants))
	for i := range contexts {
		contexts[i] = context.WithValue(ctx, tenantKey{}, "t"+strconv.Itoa(i))
	}
	n, err := r.near(o, tiered.Options{Tenant: func(ctx context.Context) string { return ctx.Value(tenantKey{}).(string) }},
		cacheOptions{Scope: tiered.ScopeTenant, Admit: tiered.AdmitAll, LocalTTL: ttl})
	if err != nil {
		return err
	}
	get := func(id int) error {
		_, err := n.cache.Get(contexts[id%len(contexts)], o.keys[id])
		return err
	}
	before := r.usage()
	if err := forEach(rows, many, get); err != nil {
		return err
	}
	perKey := redisPerKey.of(r.usage().since(before).memory / float64(rows))
	crew := workers(2, func(i int) worker {
		ids, at := zipf(rows, r.scaled(1024)*batch, uint64(i)), 0
		return func() (_ int, err error) {
			for _, id := range ids[at : at+batch] {
				if err = get(id); err != nil {
					break
				}
			}
			at = (at + batch) % len(ids)
			return batch, err
		}
	})
	return r.measure(func() ([]sample, error) {
		samples, err := n.localRound(r.round, crew)
		drops, dropErr := flatOut(r.round/4, []worker{func() (int, error) {
			return 1, n.client.DropTenant(ctx, "t"+strconv.Itoa(len(contexts)-1))
		}})
		return append(samples, dropTime.of(1e6/drops.rate()), perKey), errors.Join(err, dropErr)
	})
}

// moreWrites reads at a steady pace. A reader that ran flat out would bury each miss under thousands of hits.
func moreWrites(r *rig, perSecond int) error {
	const readsPerSecond = 1000
	o := r.origin(1+r.scaled(100_000), sized(200))
	writer, writerErr := r.near(o, tiered.Options{}, cacheOptions{})
	n, err := r.near(o, tiered.Options{}, cacheOptions{})
	if err = errors.Join(err, writerErr); err != nil {
		return err
	}
	others, hot := writers(&writer.instance, o, 1, len(o.keys), many), []worker{reader(&n.instance, o, []int{0}, 1)}
	return r.measure(func() ([]sample, error) {
		before := n.fetches()
		reads, writes, err := beside(5*r.round, readsPerSecond, hot, func() (tally, error) { return paced(5*r.round, perSecond, others) })
		return []sample{
			{writeRate, writes.rate(), atLeast(0.9 * float64(perSecond))},
			{localShare, 100 - percent(float64(n.fetches()-before), reads.ops), atLeast(99)},
		}, err
	})
}

// fullTier offers an instance twice what it can hold, and then keeps it evicting. The heap includes its connections.
func fullTier(r *rig, template product, localBytes int64) error {
	localBytes = r.scaledBytes(localBytes)
	o := r.origin(max(2*setup{localBytes: localBytes}.entries(decodedBytes(template)), many), template)
	in := new(instance)
	crew := workers(many, func(i int) worker { return reader(in, o, share(len(o.keys), i, many), 1) })
	if _, err := r.fill(o); err != nil {
		return err
	}
	before := liveHeap()
	n, err := r.near(o, tiered.Options{LocalBytes: localBytes}, cacheOptions{Admit: tiered.AdmitAll, LocalTTL: ttl})
	if err != nil {
		return err
	}
	*in = n.instance
	if err := n.warm(o, len(o.keys), many); err != nil {
		return err
	}
	return r.measure(func() ([]sample, error) {
		_, err := flatOut(r.round, crew)
		return []sample{
			{heapShare, (liveHeap() - before) / float64(localBytes), withinBudget},
			reportedShare.of(float64(n.client.Stats().LocalBytes) / float64(localBytes)),
		}, err
	})
}
