package tieredtest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	leaktest.Main(m)
}

type options = tiered.CacheOptions[int, []int64]

// prices is a cache whose every key holds the one price that the origin has.
type prices struct {
	*tiered.Cache[int, []int64]
	t testing.TB
}

func newPrices(t testing.TB, client *tiered.Client, origin *atomic.Int64, tweaks ...func(*options)) prices {
	t.Helper()
	opts := options{
		Name: "price", Admit: tiered.AdmitAll, TTL: time.Hour, LocalTTL: time.Hour,
		Load: func(context.Context, int) ([]int64, error) { return []int64{origin.Load()}, nil },
	}
	for _, tweak := range tweaks {
		tweak(&opts)
	}
	cache, err := tiered.NewCache(client, opts)
	check(t, err, nil)
	return prices{cache, t}
}

func (p prices) want(key int, price int64, from ...tiered.Source) []int64 {
	p.t.Helper()
	got, err := p.GetEntry(p.t.Context(), key)
	if err != nil || got.Value[0] != price || len(from) > 0 && !slices.Contains(from, got.Source) {
		p.t.Fatalf("got %+v, %v; want %d from %v", got, err, price, from)
	}
	return got.Value
}

func check(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

// Only a write that was heard can end a local copy.
var patient = tiered.Options{MaxStaleness: time.Hour}

func TestEachClientHasARedisOfItsOwn(t *testing.T) {
	for range 2 {
		cache := newPrices(t, tieredtest.New(t, patient), new(atomic.Int64))
		cache.want(1, 0, tiered.SourceOrigin)
		cache.want(1, 0, tiered.SourceLocal)
	}
}

func TestSettleWaitsForEveryWrite(t *testing.T) {
	fleet, origin := tieredtest.NewFleet(t, 2, patient), new(atomic.Int64)
	a, b := newPrices(t, fleet.Clients[0], origin), newPrices(t, fleet.Clients[1], origin)
	for range 50 {
		price := origin.Add(1)
		check(t, a.Delete(t.Context(), 1), nil)
		fleet.Settle()
		b.want(1, price, tiered.SourceOrigin)
		b.want(1, price, tiered.SourceLocal)
		a.want(1, price, tiered.SourceRedis)
	}
}

func TestRedisUpDeliversDeferredWrites(t *testing.T) {
	fleet, origin := tieredtest.NewFleet(t, 2, patient), new(atomic.Int64)
	reader, writer := newPrices(t, fleet.Clients[0], origin), newPrices(t, fleet.Clients[1], origin)
	for round := range 3 {
		old, untouched := origin.Load(), 100+round
		reader.want(1, old)
		reader.want(untouched, old)

		fleet.RedisDown()
		price := origin.Add(1)
		check(t, writer.Delete(t.Context(), 1), tiered.ErrDeferred)
		for key := range 5 { // enough to open the breaker
			writer.want(10*round+10+key, price, tiered.SourceOrigin)
		}
		reader.want(1, old, tiered.SourceLocal)

		fleet.RedisUp()
		reader.want(1, price, tiered.SourceOrigin)
		writer.want(untouched, old, tiered.SourceRedis)
	}
}

func TestSettleLeavesOutClosedInstances(t *testing.T) {
	fleet := tieredtest.NewFleet(t, 2, patient)
	check(t, fleet.Clients[0].Close(), nil)
	fleet.Settle()
}

func priceWriter(t testing.TB, fleet *tieredtest.Fleet) *tiered.CacheWriter[int] {
	w, err := tiered.NewCacheWriter(fleet.Writer(), tiered.CacheWriterOptions[int]{Name: "price"})
	check(t, err, nil)
	return w
}

// On the fake clock the Writer's retries come late, whatever the machine does, and a Settle that ignored them fails.
func TestSettleWaitsForTheWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet, origin := tieredtest.NewFleet(t, 1, tiered.Options{Service: "shop", MaxStaleness: time.Hour}), new(atomic.Int64)
		cache := newPrices(t, fleet.Clients[0], origin)
		for round := range 5 {
			price := origin.Add(1)
			check(t, priceWriter(t, fleet).Delete(t.Context(), 1), nil)
			fleet.Settle()
			cache.want(1, price, tiered.SourceOrigin)

			fleet.RedisDown()
			origin.Add(1)
			for key := range 5 { // enough to open the breaker
				check(t, priceWriter(t, fleet).Delete(t.Context(), key), tiered.ErrDeferred)
			}
			cache.want(1, price, tiered.SourceLocal)
			time.Sleep(time.Duration(round) * 370 * time.Millisecond)
			fleet.RedisUp()
			cache.want(1, price+1, tiered.SourceOrigin)
		}
	})
}

func TestSettleLeavesOutAClosedWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := tieredtest.NewFleet(t, 1, patient)
		fleet.RedisDown()
		check(t, priceWriter(t, fleet).Delete(t.Context(), 1), tiered.ErrDeferred)
		check(t, fleet.Writer().Close(), tiered.ErrDropped)
		fleet.RedisUp()
	})
}

func TestLongPipelinesPass(t *testing.T) {
	cache := newPrices(t, tieredtest.New(t, patient), new(atomic.Int64), func(o *options) {
		o.LoadMany = func(_ context.Context, keys []int) (map[int][]int64, error) {
			rows := map[int][]int64{}
			for _, key := range keys {
				rows[key] = make([]int64, 100)
			}
			return rows, nil
		}
	})
	keys := make([]int, 600)
	for i := range keys {
		keys[i] = i
	}
	rows, err := cache.GetMany(t.Context(), keys)
	if stats := cache.Stats(); err != nil || len(rows) != len(keys) || stats.RedisErrors != 0 {
		t.Fatalf("got %d rows, %v, %+v", len(rows), err, stats)
	}
}

func TestFakeClockExpiresValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet, origin := tieredtest.NewFleet(t, 1, tiered.Options{}), new(atomic.Int64)
		cache := newPrices(t, fleet.Clients[0], origin, func(o *options) { o.TTL = 5 * time.Minute })
		cache.want(1, 0, tiered.SourceOrigin)
		origin.Store(1)
		time.Sleep(4 * time.Minute)
		cache.want(1, 0, tiered.SourceLocal)
		time.Sleep(2 * time.Minute)
		cache.want(1, 1, tiered.SourceOrigin)

		fleet.RedisDown()
		origin.Store(2)
		check(t, cache.Delete(t.Context(), 1), tiered.ErrDeferred)
		time.Sleep(time.Minute)
		fleet.RedisUp()
		cache.want(1, 2, tiered.SourceOrigin)
	})
}

// recorder is a test whose failures are kept instead of reported.
type recorder struct {
	testing.TB
	failures []string
	cleanups []func()
}

func (r *recorder) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }
func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}
func (r *recorder) Fatalf(format string, args ...any) { r.Errorf(format, args...); runtime.Goexit() }
func (r *recorder) Fatal(args ...any)                 { r.Fatalf("%s", fmt.Sprint(args...)) }

func failuresOf(t *testing.T, test func(testing.TB)) []string {
	r, done := &recorder{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		test(r)
	}()
	<-done
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	return r.failures
}

func TestFailures(t *testing.T) {
	change := func(tweaks ...func(*options)) func(testing.TB) {
		return func(t testing.TB) {
			cache := newPrices(t, tieredtest.New(t, patient), new(atomic.Int64), tweaks...)
			cache.want(7, 0)[0]++
			cache.want(8, 0)[0]++
			check(t, cache.Delete(t.Context(), 7), nil)
		}
	}
	for name, c := range map[string]struct {
		test func(testing.TB)
		want string
	}{
		"a shared copy is changed":  {change(func(o *options) { o.Shared = true }), `cache "price": the local copy of "test:price:7" was changed`},
		"a caller's own is changed": {change(), ""},
		"a value does not come back whole": {func(t testing.TB) {
			client := tieredtest.New(t, tiered.Options{Logger: slog.New(slog.DiscardHandler)})
			cache, err := tiered.NewCache(client, tiered.CacheOptions[int, struct{ ID any }]{Name: "order"})
			check(t, err, nil)
			_, err = cache.GetOrLoad(t.Context(), 1, func(context.Context, int) (struct{ ID any }, error) { return struct{ ID any }{1<<53 + 1}, nil })
			check(t, err, nil)
		}, `cache "order": the codec does not bring back value.ID`},
		"a clone is changed": {change(func(o *options) { o.Clone = slices.Clone }), ""},
		"nothing is shared":  {change(func(o *options) { o.Shared, o.Admit = true, tiered.AdmitNone }), ""},
		"no instances":       {func(t testing.TB) { tieredtest.NewFleet(t, 0, patient) }, "want at least 1"},
		"a bad option":       {func(t testing.TB) { tieredtest.New(t, tiered.Options{LocalBytes: -1}) }, "LocalBytes is -1"},
		"Settle in an outage": {func(t testing.TB) {
			fleet := tieredtest.NewFleet(t, 1, patient)
			fleet.RedisDown()
			fleet.Settle()
		}, "call RedisUp"},
		"the test ends in an outage": {func(t testing.TB) {
			fleet := tieredtest.NewFleet(t, 1, patient)
			fleet.RedisDown()
			check(t, newPrices(t, fleet.Clients[0], new(atomic.Int64)).Delete(t.Context(), 1), tiered.ErrDeferred)
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			got := failuresOf(t, c.test)
			if len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
				t.Fatalf("got failures %q, want %q", got, c.want)
			}
		})
	}
}

// It is not parallel, since it replaces the process's resolver.
func TestNoNameIsLookedUp(t *testing.T) {
	var lookups atomic.Int64
	defer func(old *net.Resolver) { net.DefaultResolver = old }(net.DefaultResolver)
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		lookups.Add(1)
		return nil, errors.New("no DNS")
	}}
	tieredtest.New(t, tiered.Options{})
	if n := lookups.Load(); n > 0 {
		t.Errorf("DNS was asked %d times", n)
	}
}
