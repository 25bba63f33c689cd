package integration_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// warningsOf returns the log of a Writer that lives for one write, as a script's does, and then any ErrMismatch.
func warningsOf[K comparable](f *fleet, service string, opts tiered.CacheWriterOptions[K], key K) string {
	f.t.Helper()
	log := new(logBuffer)
	w, err := tiered.NewWriter(f.admin, tiered.Options{
		Service: service, Tenant: tenantOf, RedisTimeout: patience,
		Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	check(f.t, err)
	if opts.Scope == 0 {
		opts.Scope = tiered.ScopeGlobal
	}
	cache, err := tiered.NewCacheWriter(w, opts)
	check(f.t, err)
	err = cache.Delete(withTenant(f.t.Context(), "acme"), key)
	check(f.t, w.Close())
	if errors.Is(err, tiered.ErrMismatch) {
		return log.String() + "ErrMismatch"
	}
	check(f.t, err)
	return log.String()
}

func TestAWriterWarnsOfACacheThatIsNotAsItThinks(t *testing.T) {
	type offer struct{ Shop, Item int }
	type swapped struct{ Item, Shop int }
	onEach(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		newCache(in, tiered.CacheOptions[offer, int]{Name: "offer"})
		in.settle()
		type byInt = tiered.CacheWriterOptions[int]
		for _, c := range []struct {
			log, want string
			misses    bool
		}{
			{warningsOf(f, "shop", byInt{Name: "product", FenceTTL: time.Hour}, 1), "", false},
			{warningsOf(f, "shop", tiered.CacheWriterOptions[string]{Name: "product", FenceTTL: time.Hour}, "1"), "", false},
			{warningsOf(f, "shop", tiered.CacheWriterOptions[tiered.KeyParts]{Name: "offer"}, tiered.KeyOf("1", "2")), "", false},
			{warningsOf(f, "shop", byInt{Name: "prodcut"}, 1), "cache=prodcut near=product", true},
			{warningsOf(f, "shop", byInt{Name: "session"}, 1), `described="offer, product"`, false},
			{warningsOf(f, "shpo", byInt{Name: "product"}, 1), "the service describes none", false},
			{warningsOf(f, "shop", byInt{Name: "product"}, 1), "FenceTTL is 1h0m0s, not 10s", false},
			{warningsOf(f, "shop", byInt{Name: "product", ReplicaLag: time.Second}, 1), "ReplicaLag is 0s, not 1s", false},
			{warningsOf(f, "shop", byInt{Name: "product", Scope: tiered.ScopeTenant}, 1), "Scope is global, not tenant", true},
			{warningsOf(f, "shop", byInt{Name: "offer"}, 1), "Key is Shop(int):Item(int), not int", true},
			{warningsOf(f, "shop", tiered.CacheWriterOptions[swapped]{Name: "offer"}, swapped{}), "not Item(int):Shop(int)", true},
			{warningsOf(f, "shop", tiered.CacheWriterOptions[tiered.KeyParts]{Name: "offer"}, tiered.KeyOf("1")), "does not fit Shop(int):Item(int)", true},
		} {
			if !strings.Contains(c.log, c.want) || c.want == "" && c.log != "" || strings.HasSuffix(c.log, "ErrMismatch") != c.misses {
				t.Errorf("got %q, want %q", c.log, c.want)
			}
		}
		equal(t, "tombstones of the unknown cache", f.admin.Exists(t.Context(), "shop:prodcut:1").Val(), 1)
	})
}

func TestEveryWriteThatMissesItsCacheSaysSo(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		ctx := withTenant(t.Context(), "acme")
		global := handleOn(f.outsider(tiered.Options{}), tiered.CacheWriterOptions[int]{Name: "product"})
		for _, err := range []error{
			global.Bump(ctx, "all"), global.Invalidate(ctx, 1, 1), global.InvalidateMany(ctx, map[int]int64{1: 1}), global.Delete(ctx, 1),
			global.DeleteMany(ctx, []int{1}), global.MarkDeleted(ctx, 1, 1), global.MarkDeletedMany(ctx, map[int]int64{1: 1}),
		} {
			wantErr(t, err, tiered.ErrMismatch)
			wantErrNaming(t, err, `"product"`, "Scope is tenant")
		}
		check(t, global.Clear(ctx)) // which reaches every tenant

		o := f.outsider(tiered.Options{Tenant: tenantOf})
		renamed := handleOn(o, tiered.CacheWriterOptions[int]{Name: "product2", Scope: tiered.ScopeTenant})
		wantErr(t, renamed.Clear(ctx), tiered.ErrMismatch)
		text := handleOn(o, tiered.CacheWriterOptions[string]{Name: "product", Scope: tiered.ScopeTenant})
		check(t, renamed.Clear(ctx)) // a writer of both names is ready for a deploy
		check(t, text.Delete(ctx, "1"))
		wantErr(t, text.Delete(ctx, "sku-1"), tiered.ErrMismatch)
		check(t, text.Delete(ctx, "2"))
	}, tenanted)
}

func TestAWriterFencesForAsLongAsItsCacheDoes(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		w, err := tiered.NewCacheWriter(f.outsider(tiered.Options{}).Writer, tiered.CacheWriterOptions[int]{Name: "product"})
		check(t, err)
		for id := range 2 { // before it has read the descriptions, and after
			check(t, w.Invalidate(a.ctx, id, 5))
			if left := a.inspect(id).FloorLeft; left < time.Hour-patience {
				t.Errorf("write %d leaves a floor for %v, in a cache whose FenceTTL is an hour", id, left)
			}
		}
	})
}

func TestDescriptionsOfADeployComeBackAfterAFlush(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	setShop(t, server.Admin(), documentedRules(t, 0))
	f := newFleet(t, server, 3, asShop, func(c *config) { c.Cache.Schema = min(c.Index, 1) })
	both := func() bool {
		text := f.admin.Get(t.Context(), "shop:#descriptions").Val()
		return strings.Count(text, "\n") == 2 && strings.Contains(text, `"schema":0`) && strings.Contains(text, `"schema":1`)
	}
	equal(t, "both schemas are described, once each", both(), true)
	check(t, f.admin.FlushAll(t.Context()).Err())
	f.settle()
	equal(t, "they are back", both(), true)
}
