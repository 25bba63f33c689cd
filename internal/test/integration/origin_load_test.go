package integration_test

// What the origin is spared, with default options.

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// everywhere gives each instance a cache with default options, but for opts.
func (f *fleet) everywhere(opts sumOptions) (caches []*tiered.Cache[int, int]) {
	opts.Name = "rate"
	for _, in := range f.instances {
		caches = append(caches, newCache(in, opts))
	}
	return caches
}

// takes returns a loader that takes so long, and counts its calls.
func takes(d time.Duration, calls *atomic.Int64) func(context.Context, int) (int, error) {
	return func(context.Context, int) (int, error) {
		n := calls.Add(1)
		time.Sleep(d)
		return int(n), nil
	}
}

// readFor has each cache read one key, with a pause between, and returns how long each read took, in order.
func readFor(t *testing.T, caches []*tiered.Cache[int, int], d, pause time.Duration) (took []time.Duration) {
	var mu sync.Mutex
	var readers sync.WaitGroup
	end := time.Now().Add(d)
	for i, cache := range caches {
		readers.Go(func() {
			for time.Sleep(time.Duration(i) * 37 * time.Microsecond); time.Now().Before(end); time.Sleep(pause) {
				began := time.Now()
				if _, err := cache.Get(t.Context(), 1); err != nil {
					t.Error(err)
				}
				mu.Lock()
				took = append(took, time.Since(began))
				mu.Unlock()
			}
		})
	}
	readers.Wait()
	slices.Sort(took)
	return took
}

func countWaits(took []time.Duration) int {
	at, _ := slices.BinarySearch(took, time.Millisecond)
	return len(took) - at
}

func TestHotKeysExpiryHoldsUpOneRead(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change        func(*sumOptions)
		waitsEachLoad int
	}{
		"defaults":             {func(*sumOptions) {}, 1},
		"AdmitNone":            {neverLocal, 1},
		"StaleWhileRevalidate": {func(o *sumOptions) { o.StaleWhileRevalidate = time.Minute }, 0},
		"TTLFor": {func(o *sumOptions) {
			o.TTL, o.TTLFor = time.Hour, func(int, int) time.Duration { return 3 * time.Second }
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 4, func(t *testing.T, f *fleet) {
				var calls atomic.Int64
				opts := sumOptions{TTL: 3 * time.Second, Load: takes(100*time.Millisecond, &calls)}
				c.change(&opts)
				caches := f.everywhere(opts)
				check(t, errOf(caches[0].Get(t.Context(), 1)))
				took := readFor(t, slices.Concat(caches, caches), 7*time.Second, 25*time.Millisecond)
				equal(t, "loads", calls.Load(), 3)
				equal(t, "reads that waited", countWaits(took), 2*c.waitsEachLoad)
			}, defaultLifetimes)
		})
	}
}

func TestEarlyReloadThatFailsGivesTheFreshValue(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.share(1, 4900)
		time.Sleep(55 * time.Second)
		f.origin.fail(errOriginDown)
		for range 100 {
			if got := a.get(1); got.Expired || got.Value.Price != 4900 {
				t.Fatalf("got %+v", got)
			}
		}
		equal(t, "loads", f.origin.loads(), 2)
	}, defaultLifetimes, func(c *config) { c.Cache.Jitter, c.Cache.HotReads = -1, 1 })
}

func TestSlowLoadIsTakenUpByFewInstances(t *testing.T) {
	inBubble(t, 16, func(t *testing.T, f *fleet) {
		var calls atomic.Int64
		took := readFor(t, f.everywhere(sumOptions{Load: takes(1500*time.Millisecond, &calls)}), time.Millisecond, time.Second)
		if n := calls.Load(); n < 2 || n > 4 || took[len(took)-int(n)] > 1600*time.Millisecond {
			t.Errorf("%d loads, and reads took %v; all but those that took it up should end with the first", n, took)
		}
	}, defaultLifetimes)
}

func TestKeyThatIsNeverStoredMakesNoConvoy(t *testing.T) {
	const load = 20 * time.Millisecond
	t.Parallel()
	for _, name := range []string{"written", "TTLFor is negative"} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 20, func(t *testing.T, f *fleet) {
				opts := sumOptions{Load: takes(load, new(atomic.Int64))}
				if name != "written" {
					opts.TTLFor = func(int, int) time.Duration { return -1 }
				}
				caches := f.everywhere(opts)
				if name == "written" {
					defer keepBusy(t, func(int) { _ = caches[0].Delete(t.Context(), 1); time.Sleep(load) })()
				}
				took := readFor(t, caches, time.Second, time.Millisecond)
				if p90 := took[len(took)*9/10]; p90 > 5*load {
					t.Errorf("p90 is %v", p90)
				}
			}, defaultLifetimes)
		})
	}
}

func TestFailingKeyBacksOff(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		failure     error
		least, most int
	}{
		"an error":      {errOriginDown, 8, 30},
		"RetryAfter":    {tiered.RetryAfter(errOriginDown, time.Minute), 1, 1},
		"ErrOverloaded": {errors.Join(errOriginDown, tiered.ErrOverloaded), 150, 150},
		"a cancelled":   {errors.Join(errOriginDown, context.Canceled), 150, 150},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				heal := f.origin.fail(c.failure)
				for range 150 {
					wantErr(t, errOf(a.cache.Get(a.ctx, 1)), errOriginDown)
					time.Sleep(20 * time.Millisecond)
				}
				if n := f.origin.loads(); n < c.least || n > c.most {
					t.Errorf("%d loads in 3 s", n)
				}
				heal()
				f.update(b, 1, 4900)
				a.want(1, 4900, viaOrigin)
			}, defaultLifetimes)
		})
	}
}

func TestFreshForKeepsTheStaleWindows(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		var calls atomic.Int64
		rates := f.everywhere(sumOptions{StaleIfError: time.Hour, Load: func(ctx context.Context, maxAge int) (int, error) {
			if calls.Add(1) > 2 {
				return 0, tiered.RetryAfter(errOriginDown, time.Hour)
			}
			tiered.FreshFor(ctx, time.Duration(maxAge)*time.Second)
			return maxAge, nil
		}})[0]
		wantExpired := func(maxAge int, expired bool) {
			t.Helper()
			got, err := rates.GetEntry(t.Context(), maxAge)
			if err != nil || got.Value != maxAge || got.Expired != expired {
				t.Fatalf("got %+v, %v", got, err)
			}
		}
		wantExpired(2, false)
		wantExpired(600, false) // ten times the TTL
		time.Sleep(500 * time.Second)
		wantExpired(600, false)
		for range 10 {
			wantExpired(2, true)
			time.Sleep(time.Second)
		}
		equal(t, "loads", calls.Load(), 3)
	}, defaultLifetimes)
}

func TestCacheWithItsOwnMaxStalenessOutlastsRedis(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		var down atomic.Bool
		load := func(context.Context, int) (int, error) {
			if down.Load() {
				return 0, errOriginDown
			}
			return 108, nil
		}
		patient := newCache(a, sumOptions{Name: "patient", Load: load, TTL: 2 * time.Hour, MaxStaleness: time.Hour})
		usual := newCache(a, sumOptions{Name: "usual", Load: load, TTL: 2 * time.Hour})
		for range 5 {
			check(t, errors.Join(errOf(patient.Get(a.ctx, 1)), errOf(usual.Get(a.ctx, 1))))
		}
		down.Store(true)
		a.proxy.Refuse()
		time.Sleep(time.Minute)
		wantEntry(a, patient, 1, 108, viaLocal)
		wantErr(t, errOf(usual.Get(a.ctx, 1)), errOriginDown)
		wantErr(t, patient.Delete(a.within(time.Millisecond).ctx, 1), tiered.ErrDeferred)
		wantErr(t, errOf(patient.Get(a.ctx, 1)), errOriginDown)

		wantErrNaming(t, errOf(tiered.NewCache(a.client, sumOptions{Name: "x", MaxStaleness: time.Millisecond})), "MaxStaleness", "Strict")
		wantErrNaming(t, errOf(tiered.NewCache(a.client, sumOptions{Name: "x", MaxStaleness: time.Hour, Strict: true})), "MaxStaleness", "Strict")
	}, defaultLifetimes)
}

func TestOwnMaxStalenessIsStillABound(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 4900)
		b.proxy.Refuse()
		f.update(a, 1, 5900)
		time.Sleep(4 * time.Second)
		b.want(1, 4900, viaLocal)
		outlast(time.Second)
		b.want(1, 5900, viaOrigin)
	}, maxStaleness(time.Second), func(c *config) { c.Cache.MaxStaleness = 5 * time.Second })
}
