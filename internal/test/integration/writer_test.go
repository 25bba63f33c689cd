package integration_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// outsider is another service's write-only handle on the shop's caches.
type outsider struct {
	*tiered.Writer
	t     *testing.T
	proxy *testbed.Proxy
}

func (f *fleet) outsider(opts tiered.Options) outsider {
	f.t.Helper()
	proxy := testbed.RunProxy(f.t)
	opts.Service, opts.Logger = "shop", slog.New(slog.DiscardHandler)
	if opts.RedisTimeout == 0 {
		opts.RedisTimeout = patience
	}
	w, err := tiered.NewWriter(testbed.Connect(f.t, f.redis, testbed.ClientOptions{Proxy: proxy}), opts)
	check(f.t, err)
	f.t.Cleanup(func() { _ = w.Close() })
	return outsider{w, f.t, proxy}
}

func handleOn[K comparable](o outsider, opts tiered.CacheWriterOptions[K]) *tiered.CacheWriter[K] {
	o.t.Helper()
	opts.FenceTTL = time.Hour
	handle, err := tiered.NewCacheWriter(o.Writer, opts)
	check(o.t, err)
	return handle
}

func TestWriterReachesBothTiersWithoutSubscribing(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		o, ctx := f.outsider(tiered.Options{Tenant: tenantOf}), withTenant(t.Context(), "acme")
		o.proxy.Watch(func(c testbed.Command) {
			if testbed.Is("subscribe", "getex", "mget")(c) {
				t.Errorf("a Writer sent %q", c)
			}
		})
		w := handleOn(o, tiered.CacheWriterOptions[int]{Name: "product", Scope: tiered.ScopeTenant})
		for id, write := range []func(product) error{
			func(p product) error { return w.Invalidate(ctx, p.ID, p.Version) },
			func(p product) error { return w.InvalidateMany(ctx, map[int]int64{p.ID: p.Version}) },
			func(p product) error { return w.Delete(ctx, p.ID) },
			func(p product) error { return w.DeleteMany(ctx, []int{p.ID}) },
			func(product) error { return w.Bump(ctx, "all") },
			func(product) error { return w.Clear(t.Context()) },
			func(product) error { return o.DropTenant(t.Context(), "acme") },
		} {
			f.origin.commitAs("acme", id, 4900)
			a.as("acme").want(id, 4900, viaOrigin)
			b.as("acme").want(id, 4900, viaRedis)
			check(t, write(f.origin.commitAs("acme", id, 5900)))
			f.settle()
			a.as("acme").want(id, 5900, viaOrigin)
			b.as("acme").want(id, 5900, viaRedis)
		}
		equal(t, "flushes", b.client.Stats().Flushes, 0)

		wantErr(t, w.Delete(t.Context(), 1), tiered.ErrNoTenant)
		wantErrNaming(t, w.Invalidate(ctx, 1, -1), "negative")
		check(t, o.Close())
		wantErr(t, w.Delete(ctx, 1), tiered.ErrClosed)
	}, tenanted, inGroups)
}

func TestWriterFencesALaggingReplica(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		w := handleOn(f.outsider(tiered.Options{}), tiered.CacheWriterOptions[int]{Name: "product"})
		ids := f.origin.seed(3, 4900)
		catchUp := f.origin.lag()
		check(t, w.Invalidate(a.ctx, 0, f.origin.commit(0, 5900).Version))
		check(t, w.MarkDeleted(a.ctx, 1, f.origin.remove(1)))
		check(t, w.MarkDeletedMany(a.ctx, map[int]int64{2: f.origin.remove(2)}))
		a.settle()
		for _, id := range ids {
			equal(t, "Behind", a.get(id).Behind, true)
		}
		catchUp()
		a.want(0, 5900)
		for _, id := range ids[1:] {
			a.wantNotFound(id, viaOrigin)
			a.wantNotFound(id, viaLocal)
		}
	}, maxWait(20*time.Millisecond))
}

func TestWriterSpellsKeysAsTheCacheDoes(t *testing.T) {
	type route struct {
		Host string
		port uint16
	}
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, o := f.instances[0], f.outsider(tiered.Options{})
		routes := newCache(a, lasting(tiered.CacheOptions[route, bool]{Name: "a:route", Load: func(context.Context, route) (bool, error) { return true, nil }}))
		key := route{"{a:b}", 443}
		wantEntry(a, routes, key, true, viaOrigin)
		for _, write := range []func() error{
			func() error { return handleOn(o, tiered.CacheWriterOptions[route]{Name: "a:route"}).Delete(a.ctx, key) },
			func() error {
				return handleOn(o, tiered.CacheWriterOptions[tiered.KeyParts]{Name: "a:route"}).Delete(a.ctx, tiered.KeyOf("{a:b}", "443"))
			},
		} {
			check(t, write())
			a.settle()
			wantEntry(a, routes, key, true, viaOrigin)
		}
	})
}

func TestWriterRetriesWhatItDeferred(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, o := f.instances[0], f.outsider(tiered.Options{RedisTimeout: 200 * time.Millisecond})
		f.share(1, 4900)
		heal := o.proxy.Refuse()
		w := handleOn(o, tiered.CacheWriterOptions[int]{Name: "product"})
		wantErr(t, w.Invalidate(a.ctx, 1, f.origin.commit(1, 5900).Version), tiered.ErrDeferred)
		heal()
		testbed.Eventually(t, "the new price", func() bool { return a.get(1).Value.Price == 5900 })
	})
}

func TestServicesAndDatabasesAreApart(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.share(1, 4900)
		for _, elsewhere := range []tweak{func(c *config) { c.Options.Service = "shop:product" }, func(c *config) { c.Client.DB = 1 }} {
			other := f.add(elsewhere)
			other.want(1, 4900, viaOrigin)
			check(t, other.cache.Delete(a.ctx, 1))
			check(t, other.cache.Clear(a.ctx))
		}
		a.settle()
		a.want(1, 4900, viaLocal)
		equal(t, "messages", a.proxy.Counts().Messages, 0)
	})
}
