package integration_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestRedisHoldsPlainJSON(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		f.share(7, 4900)
		if record := f.admin.Get(t.Context(), "shop:product:7").Val(); !strings.HasPrefix(record, "nc1|") || !strings.HasSuffix(record, `:{"id":7,"price":4900,"version":1}`) {
			t.Fatalf("the record is %q", record)
		}
	})
}

func TestRedisHitIsOnePlainRead(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		f.share(1, 4900)
		b := f.add()
		sent := b.trafficOf(func() { b.want(1, 4900, viaRedis) })
		equal(t, "commands", fmt.Sprint(sent.commands), "[[mget shop:product:1 shop:#cache:product]]")
	})
}

func TestWhatCountsAsNotFound(t *testing.T) {
	errGone := errors.New("gone")
	onEach(t, 1, func(t *testing.T, f *fleet) {
		usual, custom := f.instances[0], f.add(func(c *config) { c.Cache.IsNotFound = func(err error) bool { return errors.Is(err, errGone) } })
		for id, c := range []struct {
			in       *instance
			err      error
			notFound bool
		}{
			{usual, tiered.ErrNotFound, true}, {usual, sql.ErrNoRows, true}, {usual, errGone, false}, {usual, context.Canceled, false},
			{custom, errGone, true}, {custom, tiered.ErrNotFound, true}, {custom, sql.ErrNoRows, false},
		} {
			f.origin.fail(fmt.Errorf("query: %w", c.err))
			if c.notFound {
				c.in.wantNotFound(id, viaOrigin)
				c.in.wantNotFound(id, viaLocal)
				continue
			}
			before := f.origin.loads()
			wantErr(t, errOf(c.in.cache.Get(c.in.ctx, id)), c.err)
			wantErr(t, errOf(c.in.cache.Get(c.in.ctx, id)), c.err)
			equal(t, "loads of a failing key", f.origin.loads()-before, 2)
		}
	})
}

func TestNotFoundTTL(t *testing.T) {
	const ttl = 50 * time.Millisecond
	onEach(t, 0, func(t *testing.T, f *fleet) {
		brief, off := f.add(func(c *config) { c.Cache.NotFoundTTL = ttl }), f.add(func(c *config) { c.Cache.NotFoundTTL = -1 })
		brief.wantNotFound(1)
		f.origin.commit(1, 4900)
		outlast(ttl)
		brief.want(1, 4900)

		off.wantNotFound(2)
		f.origin.commit(2, 4900)
		off.want(2, 4900)
	})
}

func TestCacheWithoutALoader(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		wantErr(t, errOf(a.cache.Get(a.ctx, 1)), tiered.ErrMiss)
		wantErr(t, errOf(a.cache.GetAtLeast(a.ctx, 1, 1)), tiered.ErrBehind)
		equal(t, "records", len(f.redisKeys("shop:product:*")), 0)
		row := f.origin.commit(1, 4900)
		got, err := a.cache.GetOrLoad(a.ctx, 1, f.origin.load)
		check(t, err)
		equal(t, "row", got, row)
		b.want(1, 4900, viaRedis)
	}, noLoader)
}

func TestGetAtLeastSeesAVersionThatNobodyInvalidated(t *testing.T) {
	// Only the clock tells these loads apart.
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 4900)
		b.wantNotFound(2)
		f.origin.lag()
		f.origin.obeyNeedsPrimary()
		// Old in both tiers, not found in both tiers, and cached nowhere.
		for _, id := range []int{1, 2, 3} {
			row := f.origin.commit(id, 5900)
			got, err := b.cache.GetAtLeast(b.ctx, id, row.Version)
			check(t, err)
			equal(t, "row", got, row)
			b.want(id, 5900, viaLocal)

			loads := f.origin.loads()
			for _, version := range []int64{row.Version, 0} {
				got, err = a.cache.GetAtLeast(a.ctx, id, version)
				check(t, err)
				equal(t, "row on the other instance", got, row)
			}
			equal(t, "loads", f.origin.loads(), loads)
		}
	})
}

func TestGetAtLeastOfAVersionThatDoesNotExistHarmsNobody(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.share(1, 4900)
		wantErr(t, errOf(a.cache.GetAtLeast(a.ctx, 1, 1000)), tiered.ErrBehind)
		wantErr(t, errOf(a.cache.GetAtLeast(a.ctx, 2, 1)), tiered.ErrBehind)
		equal(t, "FloorLeft", a.inspect(1).FloorLeft, 0)
		a.want(1, 4900, viaLocal)
		f.add().want(1, 4900, viaRedis)
	}, maxWait(20*time.Millisecond))
}

func TestGetAtLeastOutwaitsAnOlderLoad(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		for id, in := range f.instances {
			f.origin.commit(id, 4900)
			finish := f.slowRead(f.instances[0], id)
			row := f.origin.commit(id, 5900)
			picky := join(in, func(ctx context.Context) (product, error) { return in.cache.GetAtLeast(ctx, id, row.Version) })
			finish()
			equal(t, "row", picky.must(), row)
		}
	}, maxWait(2*time.Second))
}

func TestNeedsPrimaryEndsWithTheFence(t *testing.T) {
	const fence = 50 * time.Millisecond
	forWrites(t, append(keyWrites[:2:2], groupWrites...), func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		change(a, 1, 4900)
		outlast(fence)
		b.want(1, 4900, viaOrigin)
		equal(t, "NeedsPrimary", f.origin.calls()[0].primary, false)
		equal(t, "NeedsPrimary outside a loader", tiered.NeedsPrimary(a.ctx), false)
	}, func(c *config) { c.Cache.FenceTTL = fence })
}

func TestReadsGoToTheLoaderWhenRedisIsDownOrSilent(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testbed.Proxy, ...string) func(){"down": (*testbed.Proxy).Refuse, "silent": (*testbed.Proxy).Blackhole} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 1, func(t *testing.T, f *fleet) {
				a := f.instances[0]
				f.origin.commit(1, 4900)
				heal := fault(a.proxy)
				a.want(1, 4900, viaOrigin)
				equal(t, "RedisErrors", a.cache.Stats().RedisErrors, 1)

				wantErr(t, a.cache.Invalidate(a.ctx, 1, f.origin.commit(1, 5900).Version), tiered.ErrDeferred)
				equal(t, "Outbox", a.client.Stats().Outbox, 1)
				a.want(1, 5900, viaOrigin)
				heal()
				testbed.Eventually(t, "the write to land", func() bool { return a.client.Stats().Outbox == 0 })
				equal(t, "floor", f.add(redisTimeout(patience)).inspect(1).Floor, 2)
			}, redisTimeout(100*time.Millisecond))
		})
	}
}

func TestSilentRedisLeavesTheLoaderHalfOfADeadline(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(1, 4900)
		a.proxy.Blackhole()
		ctx, cancel := context.WithTimeout(a.ctx, 2*time.Second)
		defer cancel()
		check(t, errOf(a.cache.Get(ctx, 1)))
	})
}

// loaderNeeds makes a loader that fails unless its caller has at least need left until *deadline.
func loaderNeeds(need time.Duration, deadline *time.Time) tweak {
	return func(c *config) {
		load := c.Cache.Load
		c.Cache.Load = func(ctx context.Context, id int) (product, error) {
			if time.Until(*deadline) < need {
				return product{}, context.DeadlineExceeded
			}
			return load(ctx, id)
		}
	}
}

func TestSlowRedisLeavesTheLoaderHalfOfADeadlineOverAllItsTrips(t *testing.T) {
	onEach(t, 0, func(t *testing.T, f *fleet) {
		var deadline time.Time
		a := f.add(loaderNeeds(2200*time.Millisecond, &deadline))
		f.origin.commit(1, 4900)
		a.proxy.HoldReplies(testbed.Is("lease"))
		fetch := a.proxy.HoldReplies(testbed.Is("mget"))
		time.AfterFunc(2500*time.Millisecond, fetch.Release)
		a = a.within(6 * time.Second)
		deadline, _ = a.ctx.Deadline()
		a.want(1, 4900)
	})
}

func TestReadWithoutRedisUnderAdmitNoneKeepsItsTimeForItsOwnLoad(t *testing.T) {
	onEach(t, 0, func(t *testing.T, f *fleet) {
		deadline := time.Now().Add(time.Hour)
		a := f.add(admit(tiered.AdmitNone), maxWait(time.Hour), loaderNeeds(4*time.Second, &deadline))
		a.client.SetMode(tiered.ModeBypass)
		f.origin.commit(1, 4900)
		defer f.slowRead(a, 1)()
		a = a.within(6 * time.Second)
		deadline, _ = a.ctx.Deadline()
		a.want(1, 4900)
	})
}

func TestStatsCountEachReadOnce(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.seed(4, 4900)
		b.get(0)
		for range 3 {
			a.get(0)
		}
		a.wantNotFound(9)
		a.wantMany([]int{0, 1, 2}, allAt([]int{0, 1, 2}, 4900))
		finish := f.slowRead(a, 3)
		check(t, a.cache.DeleteMany(a.ctx, []int{2, 3}))
		finish()
		f.origin.fail(errOriginDown)
		wantErr(t, errOf(a.cache.Get(a.ctx, 2)), errOriginDown)

		want := tiered.Stats{LocalHits: 3, RedisHits: 1, Misses: 5, Loads: 4, LoadErrors: 1, RefusedFills: 1, Invalidations: 2}
		equal(t, "stats", a.cache.Stats(), want)
		client := a.client.Stats()
		equal(t, "the client's stats of the cache", client.Caches["product"], want)
		equal(t, "Vouching", client.Vouching, true)
		equal(t, "Shards", fmt.Sprint(client.Shards), fmt.Sprint([]tiered.ShardStats{{Addr: f.redis.Addrs()[0]}}))
	})
}

func TestHotKeysComeHottestFirstWithTheirTenantsAndRates(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		began := time.Now()
		a := f.add()
		equal(t, "hot keys of an unread cache", len(a.cache.HotKeys(5)), 0)
		for tenant, reads := range map[string]int{"acme": 40, "globex": 4000, "initech": 400} {
			f.origin.commitAs(tenant, 1, 4900)
			for range reads {
				a.as(tenant).get(1)
			}
		}
		hot := a.cache.HotKeys(2)
		if len(hot) != 2 || hot[0].Tenant != "globex" || hot[1].Tenant != "initech" || hot[0].Key != 1 {
			t.Fatalf("got %+v", hot)
		}
		if reads := hot[0].ReadsPerSecond * time.Since(began).Seconds(); reads < 2000 || hot[0].ReadsPerSecond > 25*hot[1].ReadsPerSecond {
			t.Fatalf("4000 and 400 reads in %v gave %+v", time.Since(began), hot)
		}
		equal(t, "the hottest key, spelled", a.client.HotKeys("product", 1)[0].Key, "1")
		equal(t, "hot keys for a negative count", len(a.cache.HotKeys(-1)), 0)
	}, tenanted)
}

// It counts the whole process's allocations, so it does not run in parallel.
func TestLocalHitAllocatesNothing(t *testing.T) {
	type compound struct {
		City string
		page int
		From netip.Addr
	}
	a := newFleet(t, testbed.RunEmbedded(t), 1, tenanted, inGroups).instances[0].as("acme")
	for _, scope := range []tiered.Scope{tiered.ScopeGlobal, tiered.ScopeTenant} {
		wantFreeHits(a, scope, 7)
		wantFreeHits(a, scope, "seven")
		wantFreeHits(a, scope, [16]byte{7})
		wantFreeHits(a, scope, compound{"Oslo", 7, netip.IPv6Loopback()})
	}
	a.wantNotFound(1)
	equal(t, "allocations for a key that does not exist", testing.AllocsPerRun(1000, func() { _, _ = a.cache.Get(a.ctx, 1) }), 0)
}

func wantFreeHits[K comparable](in *instance, scope tiered.Scope, key K) {
	in.t.Helper()
	for _, auditRate := range []float64{0, 1e-12} {
		name := fmt.Sprintf("%T, scope %d, AuditRate %v", key, scope, auditRate)
		cache := newCache(in, lasting(tiered.CacheOptions[K, product]{
			Name: name, Scope: scope, AuditRate: auditRate, Version: func(p product) int64 { return p.Version },
			Namespaces: func(K) []string { return []string{"all"} },
			Load:       func(context.Context, K) (product, error) { return product{Version: 1}, nil },
		}))
		check(in.t, errOf(cache.Get(in.ctx, key)))
		equal(in.t, "allocations with "+name, testing.AllocsPerRun(1000, func() {
			_, _ = cache.Get(in.ctx, key)
			_, _ = cache.GetEntry(in.ctx, key)
			_, _ = cache.GetAtLeast(in.ctx, key, 1)
		}), 0)
		equal(in.t, "local hits", cache.Stats().LocalHits, 3*1001)
	}
}
