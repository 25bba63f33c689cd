package nearcacheprom_test

import (
	"context"
	"log/slog"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	nearcacheprom "github.com/nearcache/nearcache/contrib/prometheus"
	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/test/metricstest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// causes names, for each alert, the service that has its fault. The service "shop" has none.
var causes = map[string]string{
	"NearcacheOutboxFull": "cut-off", "NearcacheWritesDeferred": "cut-off", "NearcacheRedisDown": "cut-off",
	"NearcacheRedisErrors": "cut-off", "NearcacheBusNotVouching": "cut-off",
	"NearcacheSheddingLoads": "misused", "NearcacheLoadsFailing": "misused", "NearcacheAuditMismatch": "misused",
	"NearcacheOriginBehind": "misused", "NearcacheDecodeErrors": "misused", "NearcacheModeLeftOn": "misused",
	"NearcacheCounterRefusingAdds": "misused", "NearcacheCounterNotSaved": "misused",
	"NearcacheCounterSetAside": "misused", "NearcacheStrictWritesWait": "misused", "NearcacheIntentsOpen": "misused",
	"NearcacheShortDependents": "misused",
	"NearcacheSlowPropagation": "far-away", "NearcacheReplicaNotRead": "far-away",
	"NearcacheFlushing": "wiped", "NearcacheCounterLostData": "wiped", "NearcacheWritesRepaired": "wiped",
	"NearcacheRedisRestored": "restored",
}

var quiet = slog.New(slog.DiscardHandler)

// fleet is services that keep working, or failing, until the test ends. Each instance has an endpoint to scrape.
type fleet struct {
	t       *testing.T
	targets []string
	traffic sync.WaitGroup
}

func runFleet(t *testing.T) (targets []string) {
	f, shared := &fleet{t: t}, testbed.RunServer(t)
	f.healthy(shared)
	f.cutOff(shared)
	f.misused(shared)
	f.farAway(shared)
	f.wiped(testbed.RunServer(t))
	f.restored(testbed.RunServer(t))
	t.Cleanup(f.traffic.Wait)
	return f.targets
}

// repeat calls step with rising numbers. Errors are what the steps are for, and the metrics show them.
func (f *fleet) repeat(step func(ctx context.Context, n int)) {
	f.traffic.Go(func() {
		for n := 0; tasks.Sleep(f.t.Context(), 100*time.Millisecond); n++ {
			step(f.t.Context(), n)
		}
	})
}

func (f *fleet) expose(collector prometheus.Collector) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)
	endpoint := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	f.t.Cleanup(endpoint.Close)
	f.targets = append(f.targets, endpoint.Listener.Addr().String())
}

func (f *fleet) instance(r testbed.Redis, proxy *testbed.Proxy, service string, maxStaleness time.Duration) *tiered.Client {
	return f.instanceWith(r, proxy, tiered.Options{Service: service, MaxStaleness: maxStaleness})
}

func (f *fleet) instanceWith(r testbed.Redis, proxy *testbed.Proxy, opts tiered.Options) *tiered.Client {
	opts.RedisTimeout, opts.LocalBytes, opts.Logger = 30*time.Second, 1<<20, quiet
	client := must(tiered.New(testbed.Connect(f.t, r, testbed.ClientOptions{Proxy: proxy}), opts))
	f.t.Cleanup(func() { _ = client.Shutdown(f.t.Context()) }) // which has ended, so nothing is retried
	check(client.WaitConnected(f.t.Context()))
	f.expose(nearcacheprom.NewCollector(client))
	return client
}

func (f *fleet) counter(r testbed.Redis, service string, saved error) *counter.Counter[int] {
	views := must(counter.New(testbed.Connect(f.t, r, testbed.ClientOptions{}), counter.Options[int]{
		Service: service, Name: "views", SaveEvery: time.Second, MaxKeys: 3, Logger: quiet,
		Save: func(context.Context, counter.Batch[int]) error { return saved },
	}))
	f.t.Cleanup(func() { _ = views.Shutdown(f.t.Context()) })
	f.expose(nearcacheprom.NewCounterCollector(views))
	return views
}

type options = tiered.CacheOptions[int, int64]

// newCache gives opts a loader if it has none.
func newCache(client *tiered.Client, opts options) *tiered.Cache[int, int64] {
	if opts.Load == nil {
		opts.Load = func(context.Context, int) (int64, error) { return 1, nil }
	}
	return must(tiered.NewCache(client, opts))
}

// trade has two instances read what one of them writes.
func (f *fleet) trade(writer, reader *tiered.Client) {
	here, there := newCache(writer, options{Name: "product"}), newCache(reader, options{Name: "product"})
	f.repeat(func(ctx context.Context, n int) {
		_ = here.Delete(ctx, n%3)
		for key := range 4 {
			_, _ = here.Get(ctx, key)
			_, _ = there.Get(ctx, key)
		}
	})
}

func (f *fleet) healthy(r testbed.Redis) {
	f.trade(f.instance(r, nil, "shop", time.Hour), f.instance(r, nil, "shop", time.Hour))
	views := f.counter(r, "shop", nil)
	f.repeat(func(context.Context, int) { _ = views.Add(1, 1) })
}

func (f *fleet) cutOff(r testbed.Redis) {
	proxy := testbed.RunProxy(f.t)
	client := f.instance(r, proxy, "cut-off", time.Second)
	products := newCache(client, options{Name: "product"})
	_, _ = products.Get(f.t.Context(), 0)
	proxy.Refuse()
	keys := make([]int, 10_000)
	for next := 0; client.Stats().Outbox <= 1<<17; { // fills the outbox
		for i := range keys {
			keys[i], next = next, next+1
		}
		if err := products.DeleteMany(f.t.Context(), keys); next > 5_000_000 {
			f.t.Fatalf("the outbox never fills: %v", err)
		}
	}
	f.repeat(func(ctx context.Context, n int) {
		_, _ = products.Get(ctx, -1-n)
		_ = products.Delete(ctx, -1-n)
	})
}

func (f *fleet) misused(r testbed.Redis) {
	client, bypassing := f.instance(r, nil, "misused", 200*time.Millisecond), f.instance(r, nil, "misused", time.Hour)
	bypassing.SetMode(tiered.ModeNoLocal)
	var changes atomic.Int64
	failing := newCache(client, options{Name: "failing", Load: func(context.Context, int) (int64, error) { return 0, metricstest.ErrOrigin }})
	stuck := newCache(client, options{Name: "stuck", MaxLoads: 1, LoadTimeout: 100 * time.Millisecond,
		Load: func(context.Context, int) (int64, error) { <-f.t.Context().Done(); return 0, nil }})
	forgotten := newCache(client, options{Name: "forgotten", AuditRate: 1, Load: func(context.Context, int) (int64, error) { return changes.Add(1), nil }})
	lagging := newCache(client, options{Name: "lagging", MaxWait: 10 * time.Millisecond, Version: func(v int64) int64 { return v }})
	numbers := must(tiered.NewCache(client, options{Name: "retyped"})) // with no loader, it reads what words has Set
	words := must(tiered.NewCache(bypassing, tiered.CacheOptions[int, string]{Name: "retyped"}))
	views := f.counter(r, "misused", metricstest.ErrOrigin)
	forgiving := newCache(client, options{Name: "forgiving", Load: func(ctx context.Context, n int) (int64, error) {
		_, _ = failing.Get(ctx, n)
		return 1, nil
	}})
	halfStrict := newCache(client, options{Name: "half-strict", Strict: true})
	newCache(bypassing, options{Name: "half-strict"})
	f.repeat(func(ctx context.Context, n int) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = halfStrict.Delete(ctx, n)
	})
	f.repeat(func(ctx context.Context, _ int) {
		_ = failing.Update(ctx, -1, func(ctx context.Context) (int64, error) { <-ctx.Done(); return 0, nil })
	})
	f.repeat(func(ctx context.Context, n int) {
		_, _, _ = lagging.Invalidate(ctx, n, 2), words.Set(ctx, n, "one"), views.Add(n, 1)
		for _, cache := range []*tiered.Cache[int, int64]{failing, stuck, forgotten, forgotten, lagging, numbers, forgiving} {
			_, _ = cache.Get(ctx, n)
		}
	})
}

func (f *fleet) farAway(r testbed.Redis) {
	proxy := testbed.RunProxy(f.t)
	writer := newCache(f.instance(r, nil, "far-away", time.Hour), options{Name: "product"})
	dead := testbed.RunProxy(f.t)
	dead.Refuse()
	replicas := testbed.Connect(f.t, r, testbed.ClientOptions{Proxy: dead})
	f.instanceWith(r, proxy, tiered.Options{Service: "far-away", MaxStaleness: time.Hour, Replicas: replicas})
	proxy.Delay(600 * time.Millisecond)
	f.repeat(func(ctx context.Context, n int) { _ = writer.Delete(ctx, n) })
}

func (f *fleet) wiped(r testbed.Redis) {
	products, views := newCache(f.instance(r, nil, "wiped", time.Second), options{Name: "product"}), f.counter(r, "wiped", nil)
	rdb := testbed.Connect(f.t, r, testbed.ClientOptions{})
	f.repeat(func(ctx context.Context, n int) {
		_, _, _ = products.Delete(ctx, n), views.Add(1, 1), views.Sync(ctx)
		rdb.FlushAll(ctx)
	})
}

func (f *fleet) restored(server *testbed.Server) {
	client := f.instance(server, nil, "restored", time.Second)
	products := newCache(client, options{Name: "product"})
	f.repeat(func(ctx context.Context, n int) {
		server.Admin().Save(ctx)
		_ = products.Delete(ctx, n)
		check(server.Restart())
		_ = client.WaitConnected(ctx)
		tasks.Sleep(ctx, 2*time.Second)
	})
}
