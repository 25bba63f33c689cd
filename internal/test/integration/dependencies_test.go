package integration_test

// A value follows what its loader read through a cache.

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/piped"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// derived is one instance's cache of sums. Key n stands for products n and n+1.
type derived struct {
	*tiered.Cache[int, int]
	in    *instance
	loads atomic.Int64
	gate  atomic.Pointer[gate] // holds the next load, once that has its sum
}

type sumOptions = tiered.CacheOptions[int, int]

func (in *instance) derive(name string, sum func(context.Context, int) (int, error), changes ...func(*sumOptions)) *derived {
	d := &derived{in: in}
	opts := lasting(sumOptions{Name: name, Scope: tiered.ScopeGlobal, LoadTimeout: patience, Load: func(ctx context.Context, n int) (int, error) {
		d.loads.Add(1)
		total, err := sum(ctx, n)
		if g := d.gate.Swap(nil); g != nil {
			err = errors.Join(err, g.pass(ctx))
		}
		return total, err
	}})
	for _, change := range changes {
		change(&opts)
	}
	d.Cache = newCache(in, opts)
	return d
}

// totals reads its products through their cache. One that does not exist counts as zero.
func (in *instance) totals(changes ...func(*sumOptions)) *derived {
	return in.derive("total", func(ctx context.Context, n int) (int, error) {
		first, err := in.cache.Get(ctx, n)
		if err != nil && !errors.Is(err, tiered.ErrNotFound) {
			return 0, err
		}
		rest, err := in.cache.GetMany(ctx, []int{n + 1})
		return first.Price + rest[n+1].Price, err
	}, changes...)
}

func byTenant(o *sumOptions)   { o.Scope = tiered.ScopeTenant }
func neverLocal(o *sumOptions) { o.Admit = tiered.AdmitNone }

func (d *derived) as(tenant string) *derived { return &derived{Cache: d.Cache, in: d.in.as(tenant)} }

func (d *derived) want(n, sum int, from ...tiered.Source) {
	d.in.t.Helper()
	got, err := d.GetEntry(d.in.ctx, n)
	if err != nil || got.Value != sum || len(from) > 0 && !slices.Contains(from, got.Source) {
		d.in.t.Fatalf("sum %d: got %d from %v, %v; want %d from %v", n, got.Value, got.Source, err, sum, from)
	}
}

// slowRead starts a read whose load has its sum, and goes on only when finish is called.
func (d *derived) slowRead(n int) (finish func() int) {
	g := newGate(d.in.t)
	d.gate.Store(g)
	read := later(d.in.t, func() (int, error) { return d.Get(d.in.ctx, n) })
	g.wait()
	piped.Tick()
	return func() int { piped.Tick(); g.open(); return read.must() }
}

func (in *instance) inspectSum(cache, key string) tiered.KeyInfo {
	in.t.Helper()
	info, err := in.client.Inspect(in.ctx, cache, tenantOf(in.ctx), key)
	check(in.t, err)
	return info
}

// wantShortLived checks that Redis holds a value for no longer than MaxStaleness, as newFleet has that.
func (in *instance) wantShortLived(cache, key string, short bool) {
	in.t.Helper()
	if held := in.inspectSum(cache, key).Redis; held == nil || held.ExpiresIn <= 10*time.Minute != short {
		in.t.Fatalf("%s %s is %+v in Redis; want short-lived to be %v", cache, key, held, short)
	}
}

func TestValueFollowsWhatItsLoaderRead(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		f.origin.seed(4, 10)
		onA, onB := a.totals(), b.totals()
		pages := b.derive("page", onB.Get)
		onA.want(0, 20, viaOrigin)
		pages.want(0, 20, viaOrigin)
		for _, d := range []*derived{onA, onB, pages} {
			d.want(0, 20, viaLocal)
		}
		change(a, 1, 500)
		onA.want(0, 510, viaOrigin)
		f.settle()
		pages.want(0, 510, viaOrigin)
		onB.want(0, 510, viaLocal)
	})
}

func TestWriteDropsOnlyItsOwnDependents(t *testing.T) {
	t.Parallel()
	history := func(t *testing.T, r testbed.Redis) {
		f := newFleet(t, r, 2, tenanted, inGroups)
		a, b := f.instances[0].as("acme"), f.instances[1].as("acme")
		for id := range 30 {
			f.origin.commitAs("acme", id, 10)
			f.origin.commitAs("bolt", id, 1)
		}
		onA, onB := a.totals(byTenant), b.totals(byTenant)
		for n := 0; n < 30; n += 2 {
			onA.want(n, 20, viaOrigin)
			onB.want(n, 20, viaRedis)
		}
		onB.as("bolt").want(6, 2, viaOrigin)
		f.update(a, 7, 500)
		f.settle()
		for n := 0; n < 30; n += 2 {
			if n != 6 {
				onB.want(n, 20, viaLocal)
			}
		}
		equal(t, "what voided it", changed(b.inspectSum("total", "6")), "shop:tenant:acme:product:7")
		onB.want(6, 510, viaOrigin)
		onB.as("bolt").want(6, 2, viaLocal)
		equal(t, "values dropped through a dependency", onB.Stats().DependencyDrops, 1)

		f.origin.commitAs("acme", 20, 700)
		check(t, b.cache.Bump(b.ctx, "even"))
		f.settle()
		onA.want(20, 710, viaOrigin)
	}
	t.Run("one server", func(t *testing.T) { testbed.OnEachBubbled(t, history) })
	t.Run("cluster", func(t *testing.T) { history(t, testbed.RunCluster(t, false)) })
	t.Run("one address", func(t *testing.T) { history(t, testbed.RunOneAddress(t)) })
	t.Run("sentinel", func(t *testing.T) { history(t, testbed.RunSentinel(t)) })
}

func changed(info tiered.KeyInfo) string {
	var names []string
	for _, d := range info.Dependencies() {
		if d.Changed {
			names = append(names, d.RedisKey)
		}
	}
	return strings.Join(names, " ")
}

func TestValueIsNotBuiltFromACopyWhoseMessageIsLate(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 10)
		onA, onB := a.totals(), b.totals()
		late := b.proxy.HoldMessages()
		f.update(a, 1, 500)
		b.want(1, 10, viaLocal)
		onB.want(0, 500, viaOrigin)
		late.Release()
		onA.want(0, 500, viaRedis)
	})
}

func TestAdmitNoneNeverServesAnOldDependent(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 10)
		grants := b.totals(neverLocal)
		grants.want(0, 10, viaOrigin)
		grants.want(0, 10, viaRedis)
		defer b.proxy.Deafen()()
		f.update(a, 1, 0)
		grants.want(0, 0, viaOrigin)
	})
}

func TestKeyThatWasNotFoundIsADependency(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		totals := a.totals()
		totals.want(0, 0, viaOrigin)
		totals.want(0, 0, viaLocal)
		f.update(a, 0, 7)
		totals.want(0, 7, viaOrigin)
	})
}

func TestWriteDuringALoadKeepsItsValueOut(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.seed(2, 10)
		onA, onB := a.totals(), b.totals()
		defer b.proxy.Deafen()()
		finish := onB.slowRead(0)
		f.update(a, 1, 500)
		joiner := join(b, func(ctx context.Context) (int, error) { return onB.Get(ctx, 0) })
		equal(t, "the read from before the write", finish(), 20)
		equal(t, "the read that joined after the write", joiner.must(), 510)
		onA.want(0, 510, viaRedis)
	})
}

func TestReadsShareALoadWhoseDependenciesStand(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 10)
		totals := a.totals()
		finish := totals.slowRead(0)
		joiner := join(a, func(ctx context.Context) (int, error) { return totals.Get(ctx, 0) })
		equal(t, "sums", finish()+joiner.must(), 40)
		equal(t, "loads", totals.loads.Load(), 1)
	})
}

func TestEvictedDependencyNeverRevivesAValue(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 10)
		totals := a.totals(neverLocal)
		totals.want(0, 20, viaOrigin)
		f.update(a, 1, 500)
		f.evict(recordKey(1))
		totals.want(1, 500, viaOrigin) // gives the product a generation again
		totals.want(0, 510, viaOrigin)
	})
}

func TestDependencysOwnExpiryDoesNotEndTheValue(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 10)
		totals := a.totals(neverLocal, func(o *sumOptions) { o.TTL = time.Minute })
		pages := a.derive("page", totals.Get, neverLocal)
		pages.want(0, 20, viaOrigin)
		time.Sleep(50 * time.Minute)
		a.want(1, 10, viaOrigin)
		pages.want(0, 20, viaRedis)
		f.update(a, 1, 500)
		pages.want(0, 510, viaOrigin)
	}, func(c *config) { c.Cache.TTL = time.Second })
}

func TestDoubtfulDependencyMakesAValueShortLived(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*fleet, *instance) (read func(context.Context)){
		"behind": func(f *fleet, a *instance) func(context.Context) {
			f.origin.lag()
			f.update(a, 1, 500)
			return func(ctx context.Context) { _, _ = a.cache.Get(ctx, 1) }
		},
		"not found below a floor": func(f *fleet, a *instance) func(context.Context) {
			f.origin.lag()
			f.update(a, 7, 500)
			return func(ctx context.Context) { _, _ = a.cache.Get(ctx, 7) }
		},
		"failed": func(f *fleet, a *instance) func(context.Context) {
			f.origin.fail(errOriginDown)
			return func(ctx context.Context) { _, _ = a.cache.Get(ctx, 1) }
		},
		"short-lived in Redis": func(f *fleet, a *instance) func(context.Context) {
			check(f.t, a.cache.Delete(a.ctx, 1))
			a.want(1, 10, viaOrigin)
			return func(ctx context.Context) { _, _ = a.cache.Get(ctx, 1) }
		},
		"short-lived as it is loaded": func(f *fleet, a *instance) func(context.Context) {
			check(f.t, a.cache.Delete(a.ctx, 1))
			return func(ctx context.Context) { _, _ = a.cache.Get(ctx, 1) }
		},
		"another client's": func(f *fleet, _ *instance) func(context.Context) {
			return func(ctx context.Context) { _, _ = f.instances[1].cache.Get(ctx, 1) }
		},
		"too many": func(f *fleet, a *instance) func(context.Context) {
			ids := f.origin.seed(1001, 10)
			return func(ctx context.Context) { _, _ = a.cache.GetMany(ctx, ids) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, f *fleet) {
				a := f.instances[0]
				f.origin.seed(2, 10)
				read := spoil(f, a)
				totals := a.derive("total", func(ctx context.Context, _ int) (int, error) { read(ctx); return 1, nil })
				pages := a.derive("page", totals.Get)
				pages.want(0, 1, viaOrigin)
				pages.want(0, 1, viaLocal)
				a.wantShortLived("total", "0", true)
				a.wantShortLived("page", "0", true)
				equal(t, "values made short-lived", totals.Stats().ShortDependents, 1)
				equal(t, "the log says what to do", a.logs.contains("Untracked"), name == "too many")
			}, maxWait(time.Millisecond))
		})
	}
}

func TestUntrackedReadsAreNotFollowed(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.share(1, 10)
		totals := a.derive("total", func(ctx context.Context, n int) (int, error) {
			entry, err := a.cache.GetEntry(tiered.Untracked(ctx), n)
			return entry.Value.Price * int(entry.Source), err
		})
		totals.want(1, 10*int(viaLocal), viaOrigin)
		f.update(a, 1, 500)
		totals.want(1, 10*int(viaLocal), viaLocal)
	})
}

func TestLoadManySharesOneListOfDependencies(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		ids := f.origin.seed(100, 10)
		prices := func(in *instance) *derived {
			return in.derive("total", nil, func(o *sumOptions) {
				o.Load, o.LoadMany = nil, func(ctx context.Context, ids []int) (map[int]int, error) {
					rows, err := in.cache.GetMany(ctx, ids)
					prices := map[int]int{}
					for id, row := range rows {
						prices[id] = row.Price
					}
					return prices, err
				}
			})
		}
		onA, onB := prices(a), prices(b)
		check(t, errOf(onA.GetMany(a.ctx, ids)))
		if record := f.admin.Get(a.ctx, "shop:total:7").Val(); len(record) > 200 {
			t.Errorf("a value has a list of its own: %s", record)
		}
		sent := b.trafficOf(func() { check(t, errOf(onB.GetMany(b.ctx, ids))) })
		read := 0
		for _, c := range sent.named("getrange") {
			if strings.HasPrefix(c[1], "shop:product:") { // a new instance reads the totals' own heads too
				read++
			}
		}
		equal(t, "dependencies read", read, len(ids))
		onB.want(7, 10, viaLocal)

		f.update(a, 3, 500)
		f.settle()
		onB.want(7, 10, viaOrigin)
		onA.want(3, 500, viaOrigin)

		check(t, errOf(onA.GetMany(a.ctx, ids)))
		f.evict(f.redisKeys("shop:#deps:*")...)
		prices(f.add()).want(50, 10, viaOrigin)
	})
}

func TestRedisHitOnADependentTakesOneMoreRoundTrip(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 10)
		totals := a.totals(neverLocal)
		pages := a.derive("page", totals.Get, neverLocal)
		pages.want(0, 20, viaOrigin)
		trips := func(read func()) int {
			before := a.proxy.Counts().RoundTrips
			read()
			return int(a.proxy.Counts().RoundTrips - before)
		}
		equal(t, "round trips two levels deep", trips(func() { pages.want(0, 20, viaRedis) }), 2)
		equal(t, "round trips with no dependencies", trips(func() { a.want(1, 10, viaRedis) }), 1)
	}, admit(tiered.AdmitNone))
}

func TestGlobalValueOfOneTenantsDataIsAMissForOthers(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commitAs("acme", 1, 10)
		f.origin.commitAs("bolt", 1, 77)
		inherited := a.totals()
		above := a.derive("page", inherited.Get)
		for _, d := range []*derived{inherited, above} {
			d.as("acme").want(0, 10)
			d.as("acme").want(0, 10, viaRedis)
			d.as("bolt").want(0, 77, viaOrigin)
		}

		g := newGate(t)
		inherited.gate.Store(g)
		first := later(t, func() (int, error) { return inherited.Get(withTenant(a.ctx, "acme"), 1) })
		g.wait()
		second := join(a.as("bolt"), func(ctx context.Context) (int, error) { return inherited.Get(ctx, 1) })
		piped.Tick()
		g.open()
		equal(t, "acme's", first.must(), 10)
		equal(t, "bolt's, which joined it", second.must(), 77)

		chosen := a.derive("acme", func(ctx context.Context, n int) (int, error) {
			row, err := a.cache.Get(withTenant(ctx, "acme"), n)
			return row.Price, err
		})
		chosen.as("acme").want(1, 10, viaOrigin)
		chosen.as("bolt").want(1, 10, viaLocal)
	}, tenanted)
}

func TestStaleWindowHeedsDependencies(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 10)
		totals := a.totals(func(o *sumOptions) { o.TTL, o.StaleWhileRevalidate, o.StaleIfError = time.Second, time.Hour, time.Hour })
		totals.want(0, 20, viaOrigin)
		time.Sleep(30 * time.Minute)
		f.update(a, 1, 500)
		f.origin.fail(errOriginDown)
		wantErr(t, errOf(totals.Get(a.ctx, 0)), errOriginDown)
	})
}

func TestDeferredWriteToADependencyIsHeeded(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 10)
		totals := a.totals()
		totals.want(0, 20, viaOrigin)
		defer a.proxy.HoldRequests(testbed.Is("write")).Release()
		f.deferUpdate(a.within(50*time.Millisecond), 1, 500)
		totals.want(0, 510, viaOrigin)
		totals.want(0, 510, viaLocal)
	})
}

func TestDependentsWorkWithoutRedis(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.share(0, 10)
		f.share(1, 10)
		totals := a.totals()
		a.proxy.Refuse()
		totals.want(0, 20, viaOrigin)
		totals.want(0, 20, viaLocal)
		equal(t, "loads of products, whose copies shield the origin", f.origin.loads(), 2)
		f.deferUpdate(a.within(50*time.Millisecond), 1, 500)
		totals.want(0, 510, viaOrigin)
	})
}

func TestKeyCopiesOfADependentAreChecked(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 10)
		totals := a.totals(neverLocal, func(o *sumOptions) { o.Copies, o.HotReads = 2, 1 })
		a.settle()
		testbed.Eventually(t, "key copies to be filled", func() bool {
			totals.want(0, 20)
			return strings.HasSuffix(f.admin.Get(a.ctx, "shop:total:0#1").Val(), "20") && strings.HasSuffix(f.admin.Get(a.ctx, "shop:total:0#2").Val(), "20")
		})
		f.update(a, 1, 500)
		for range 20 {
			totals.want(0, 510)
		}
	})
}

func TestReplicasReplyOfADependentIsChecked(t *testing.T) {
	f, _ := starFleet(t, 2)
	a, b := f.pair()
	f.origin.seed(2, 10)
	totals := b.totals(func(o *sumOptions) { o.Admit, o.HotReads = tiered.AdmitHot, 1<<30 })
	testbed.Eventually(t, "a replica to answer", func() bool { totals.want(0, 20); return totals.Stats().ReplicaHits > 0 })
	defer b.proxy.Deafen()()
	f.update(a, 1, 500)
	totals.want(0, 510, viaOrigin)
}

func TestSessionThatALoaderHasReadKeepsItsPromises(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		check(t, a.cache.Set(a.ctx, 1, product{Price: 10}))
		life := f.admin.PTTL(a.ctx, recordKey(1)).Val()
		prices := a.derive("total", func(ctx context.Context, n int) (int, error) {
			row, err := a.cache.Get(ctx, n)
			return row.Price, err
		}, neverLocal, func(o *sumOptions) { o.TTL, o.LoadTimeout = time.Minute, time.Minute })
		prices.want(1, 10, viaOrigin)
		if left := f.admin.PTTL(a.ctx, recordKey(1)).Val(); left < life-time.Minute {
			t.Errorf("the session had %v to live, and now has %v", life, left)
		}
		check(t, a.cache.Set(a.ctx, 1, product{Price: 20}))
		prices.want(1, 20, viaOrigin)
	}, noLoader, unversioned, admit(tiered.AdmitNone))
}

func TestDependenciesWithDefaultOptions(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.seed(2, 10)
		plain := func(o *sumOptions) { *o = sumOptions{Name: o.Name, Load: o.Load} }
		onA, onB := a.totals(plain), b.totals(plain)
		for price := range 5 {
			f.update(a, 1, price)
			onA.want(0, 10+price)
			f.settle()
			for range 6 {
				onB.want(0, 10+price)
			}
		}
	}, defaultLifetimes, admit(tiered.AdmitHot))
}
