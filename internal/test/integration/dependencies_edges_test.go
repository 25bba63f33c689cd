package integration_test

// Dependencies beside the library's other features.

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/piped"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// narrowed reads one key of another cache under Untracked, and names it.
func narrowed[V any](in *instance, from *tiered.Cache[int, V], sum func(V) int) *derived {
	return in.derive("page", func(ctx context.Context, n int) (int, error) {
		value, err := from.Get(tiered.Untracked(ctx), n)
		return sum(value), err
	}, readsPrimary, func(o *sumOptions) { o.DependsOn = func(n, _ int) []tiered.Ref { return []tiered.Ref{from.Ref(n)} } })
}

func TestNamedReadUnderUntrackedTakesNoLateCopy(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 10)
		pages := narrowed(b, b.cache, func(p product) int { return p.Price })
		defer b.proxy.HoldMessages().Release()
		f.update(a, 1, 500)
		apart()
		pages.want(1, 500, viaOrigin)
	})
}

func TestNamedReadUnderUntrackedBringsItsOwnDependencies(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(4, 10)
		totals := a.totals()
		pages := narrowed(a, totals.Cache, func(sum int) int { return sum })
		totals.want(2, 20, viaOrigin)
		for _, n := range []int{0, 2} { // one total is loaded for its page, and one is found in Redis
			pages.want(n, 20, viaOrigin)
			f.update(a, n+1, 500)
			pages.want(n, 510, viaOrigin)
		}
	})
}

func TestGlobalValueIsKeptFromOtherTenantsHoweverItWasRead(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commitAs("acme", 1, 10)
		f.origin.commitAs("bolt", 1, 77)
		a.as("acme").want(1, 10)
		prices := a.derive("page", func(ctx context.Context, n int) (int, error) {
			row, err := a.cache.Get(tiered.Untracked(ctx), n)
			if errors.Is(err, tiered.ErrNoTenant) {
				return -1, nil
			}
			return row.Price, err
		})
		prices.want(1, -1)
		prices.as("acme").want(1, 10)
		prices.as("bolt").want(1, 77)
	}, tenanted)
}

func TestLoadersReadDoesNotLetADeferredWriteEraseASession(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		heal := a.proxy.Refuse()
		wantErr(t, a.cache.Set(a.ctx, 1, product{Price: 10, Version: 1}), tiered.ErrDeferred)
		piped.Tick()
		check(t, b.cache.Set(b.ctx, 1, product{Price: 20, Version: 2}))
		outlast(defaultFence)
		b.totals().want(1, 20, viaOrigin)
		heal()
		f.heal()
		b.want(1, 20)
	}, noLoader, func(c *config) { c.Cache.FenceTTL = 0 })
}

func TestDependentCopyDoesNotKeepTheRecordsThatItWasBuiltFrom(t *testing.T) {
	const pages, fragmentBytes = 100, 200 << 10
	a := newFleet(t, testbed.RunEmbedded(t), 1).instances[0]
	fragments := newCache(a, tiered.CacheOptions[int, string]{Name: "fragment", Admit: tiered.AdmitNone, Load: func(ctx context.Context, n int) (string, error) {
		_, _ = a.cache.Get(ctx, n)
		return strings.Repeat("x", fragmentBytes), nil
	}})
	lengths := a.derive("page", func(ctx context.Context, _ int) (int, error) {
		text, err := fragments.Get(ctx, 0)
		return len(text), err
	})
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	for n := range pages {
		lengths.want(n, fragmentBytes, viaOrigin)
	}
	if grown := heap() - before; grown > pages*fragmentBytes/4 {
		t.Errorf("%d numbers hold %d bytes", pages, grown)
	}
	lengths.want(0, fragmentBytes, viaLocal)
}

func TestRedisGoingSilentDuringALoadFailsNoRead(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 10)
		pages := f.searches(a)
		pages.in = a.within(80 * time.Millisecond)
		finish := pages.slowRead(0)
		a.proxy.Blackhole()
		equal(t, "the sum", finish(), 20)
	})
}

func TestEarlyReloadThatStoresNothingIsNotRepeated(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.share(1, 4900)
		f.origin.remove(1)
		time.Sleep(55 * time.Second)
		for range 50 {
			_, _ = a.cache.Get(a.ctx, 1)
		}
		equal(t, "loads", f.origin.loads(), 2)
	}, defaultLifetimes, func(c *config) { c.Cache.Jitter, c.Cache.HotReads = -1, 1 })
}

func TestFilterAnswersALoadersReads(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		testbed.Eventually(t, "the filter to answer", func() bool {
			_, _ = a.cache.Get(a.ctx, 1000+f.origin.loads())
			return a.cache.Stats().FilteredReads > 0
		})
		before, totals := f.origin.loads(), a.totals()
		for range 4 {
			totals.want(0, 0)
			outlast(defaultBound)
		}
		a.wantNotFound(0)
		equal(t, "loads of keys that do not exist", f.origin.loads(), before)
		a.wantShortLived("total", "0", false)
		f.update(a, 1, 7)
		totals.want(0, 7, viaOrigin)
	}, maxStaleness(defaultBound), func(c *config) {
		c.Cache.ListKeys = func(context.Context) iter.Seq2[int, error] { return func(func(int, error) bool) {} }
	})
}

func TestDependencysPauseEndsWithItsWrite(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		totals, heal := a.totals(), f.origin.fail(tiered.RetryAfter(errOriginDown, time.Hour))
		wantErr(t, errOf(totals.Get(a.ctx, 0)), errOriginDown)
		heal()
		f.update(a, 0, 7)
		totals.want(0, 7, viaOrigin)
	})
}

func TestRetryAfterNothingStillBacksOff(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		var calls atomic.Int64
		rates := f.everywhere(sumOptions{Load: func(context.Context, int) (int, error) { calls.Add(1); return 0, tiered.RetryAfter(errOriginDown, 0) }})[0]
		for range 20 {
			wantErr(t, errOf(rates.Get(t.Context(), 1)), errOriginDown)
		}
		equal(t, "loads", calls.Load(), 3)
	})
}

func TestTxSeesItsOwnWriteThroughADependent(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(4, 10)
		totals := a.totals()
		totals.want(0, 20, viaOrigin)
		totals.want(2, 20, viaOrigin)
		ctx, tx := a.client.Begin(a.ctx)
		defer tx.Discard()
		check(t, a.cache.Invalidate(ctx, 1, f.origin.commit(1, 500).Version))
		inside := *a
		inside.ctx = ctx
		within := &derived{Cache: totals.Cache, in: &inside}
		within.want(0, 510, viaOrigin)
		within.want(2, 20, viaRedis)
		totals.want(0, 20, viaLocal)
	})
}
