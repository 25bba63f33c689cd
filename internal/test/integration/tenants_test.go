package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestTenantKeysAreReadable(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		f.origin.commitAs("acme", 42, 4900)
		f.instances[0].as("acme").get(42)
		equal(t, "records", fmt.Sprint(f.redisKeys("*:42")), "[billing:tenant:acme:invoice-summary:42]")
	}, tenanted, func(c *config) { c.Options.Service, c.Cache.Name = "billing", "invoice-summary" })
}

func TestTenantsShareNoRecordOrCopy(t *testing.T) {
	long := strings.Repeat("x", 600)
	tenants := []string{"a", "A", "a:product", "a%3Aproduct", "{a}", "#all", "*", " ", "a\x00\xff", long + "1", long + "2"}
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		for price, tenant := range tenants {
			a.as(tenant).wantNotFound(2, viaOrigin)
			f.origin.commitAs(tenant, 1, price)
			a.as(tenant).want(1, price, viaOrigin)
		}
		for price, tenant := range tenants {
			a.as(tenant).want(1, price, viaLocal)
			b.as(tenant).want(1, price, viaRedis)
			check(t, b.client.DropTenant(b.ctx, tenant))
		}
	}, tenanted)
}

func TestTenantsShareNoLoadOrBatch(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		for _, mode := range []tiered.Mode{tiered.ModeNormal, tiered.ModeBypass} {
			a := f.add()
			a.client.SetMode(mode)
			g, before := f.origin.gateAll(), f.origin.loads()
			tenants := []string{"acme", "globex", "initech"}
			var batches []*future[map[int]product]
			for price, tenant := range tenants {
				f.origin.commitAs(tenant, 1, price)
				f.origin.commitAs(tenant, 2, price)
				batches = append(batches, later(t, func() (map[int]product, error) { return a.cache.GetMany(a.as(tenant).ctx, []int{1, 2}) }))
			}
			testbed.Eventually(t, "a load for each tenant", func() bool { return f.origin.loads() == before+len(tenants) })
			g.open()
			for price, batch := range batches {
				equal(t, "prices", fmt.Sprint(pricesOf(batch.must())), fmt.Sprint(map[int]int{1: price, 2: price}))
			}
		}
	}, tenanted)
}

func TestWriteStaysWithinItsTenant(t *testing.T) {
	forWrites(t, allWrites[:len(allWrites)-1], func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		for _, tenant := range []string{"acme", "globex"} {
			f.origin.commitAs(tenant, 1, 4900)
			b.as(tenant).get(1)
		}
		change(a.as("acme"), 1, 5900)
		f.settle()
		b.as("acme").want(1, 5900)
		b.as("globex").want(1, 4900, viaLocal)
		a.as("globex").want(1, 4900, viaRedis)
	}, tenanted)
}

func TestClearCoversEveryTenant(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		b.as("acme").wantNotFound(1)
		b.as("globex").wantNotFound(1)
		check(t, a.cache.Clear(a.ctx))
		f.settle()
		b.as("acme").wantNotFound(1, viaOrigin)
		b.as("globex").wantNotFound(1, viaOrigin)
	}, tenanted)
}

func TestMissingTenantIsAnError(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		ctx, c := a.ctx, a.cache
		sent := a.trafficOf(func() {
			for _, err := range []error{
				errOf(c.Get(ctx, 1)), errOf(c.GetEntry(ctx, 1)), errOf(c.GetAtLeast(ctx, 1, 1)), errOf(c.GetOrLoad(ctx, 1, f.origin.load)),
				errOf(c.GetMany(ctx, []int{1})), c.Warm(ctx, slices.Values([]int{1})), c.MarkDeleted(ctx, 1, 1), c.Bump(ctx, "all"),
				a.client.DropTenant(ctx, ""), errOf(a.client.Inspect(ctx, "product", "", "1")),
			} {
				wantErr(t, err, tiered.ErrNoTenant)
			}
			for _, w := range keyWrites {
				wantErr(t, w.write(a, product{1, 4900, 1}), tiered.ErrNoTenant)
			}
		})
		equal(t, "commands", len(sent.commands), 0)
		equal(t, "loads", f.origin.loads(), 0)
	}, tenanted)
}

// slugCache is a global cache beside the tenant-scoped "product".
func slugCache(in *instance) *tiered.Cache[string, string] {
	return newCache(in, lasting(tiered.CacheOptions[string, string]{
		Name: "slug", Scope: tiered.ScopeGlobal, Namespaces: func(string) []string { return []string{"all"} },
		Load: func(_ context.Context, slug string) (string, error) { return "id of " + slug, nil },
	}))
}

func TestGlobalCacheIsTheSameForEveryone(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		acme, slugs := a.as("acme"), slugCache(a)
		wantEntry(acme, slugs, "acme", "id of acme", viaOrigin)
		wantEntry(a, slugs, "acme", "id of acme", viaLocal)
		equal(t, "records", fmt.Sprint(f.redisKeys("*slug:*")), "[shop:slug:acme]")

		// Namespaces of one name are apart when their scopes are.
		check(t, a.cache.Bump(acme.ctx, "all"))
		wantEntry(a.as("globex"), slugs, "acme", "id of acme", viaLocal)
		acme.wantNotFound(1, viaOrigin)
		check(t, slugs.Bump(acme.ctx, "all"))
		acme.wantNotFound(1, viaLocal)
		wantEntry(a, slugs, "acme", "id of acme", viaOrigin)
	}, tenanted, inGroups)
}

func TestDropTenantDropsOneAndNoOther(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		acme, globex, slugs := b.as("acme"), b.as("globex"), slugCache(b)
		plans := newCache(b, lasting(tiered.CacheOptions[int, product]{Name: "plan", Scope: tiered.ScopeTenant, Load: f.origin.load}))
		wantEntry(acme, plans, 1, f.origin.commitAs("acme", 1, 4900), viaOrigin)
		wantEntry(acme, slugs, "acme", "id of acme", viaOrigin)
		f.origin.commitAs("globex", 1, 100)
		f.origin.commitAs("acme", 2, 4900)
		acme.get(1)
		globex.get(1)
		finish := f.slowRead(acme, 2)

		f.origin.commitAs("acme", 2, 5900)
		row := f.origin.commitAs("acme", 1, 5900)
		check(t, a.client.DropTenant(a.ctx, "acme"))
		finish()
		f.settle()
		acme.want(1, 5900, viaOrigin)
		acme.want(2, 5900, viaOrigin)
		equal(t, "NeedsPrimary", f.origin.calls()[f.origin.loads()-1].primary, true)
		wantEntry(acme, plans, 1, row, viaOrigin)
		wantEntry(acme, slugs, "acme", "id of acme", viaLocal)
		globex.want(1, 100, viaLocal)
		a.as("globex").want(1, 100, viaRedis)

		f.evict("shop:tenant:globex:#all")
		f.add().as("globex").want(1, 100, viaOrigin)
	}, tenanted)
}

func TestRefreshLoadsForTheTenantThatRead(t *testing.T) {
	const ttl = 20 * time.Millisecond
	onEach(t, 1, func(t *testing.T, f *fleet) {
		acme := f.instances[0].as("acme")
		f.origin.commitAs("acme", 1, 4900)
		acme.get(1)
		f.origin.commitAs("acme", 1, 5900)
		testbed.Eventually(t, "the refresh", func() bool { return acme.get(1).Value.Price == 5900 })
	}, tenanted, func(c *config) { c.Cache.TTL, c.Cache.StaleWhileRevalidate = ttl, time.Hour })
}
