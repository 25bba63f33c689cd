package integration_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// warningsOf returns the log of a Writer that lives for one write, as a script's does.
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
	check(f.t, cache.Delete(withTenant(f.t.Context(), "acme"), key))
	check(f.t, w.Close())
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
		for _, c := range []struct{ log, want string }{
			{warningsOf(f, "shop", byInt{Name: "product", FenceTTL: time.Hour}, 1), ""},
			{warningsOf(f, "shop", tiered.CacheWriterOptions[string]{Name: "product", FenceTTL: time.Hour}, "1"), ""},
			{warningsOf(f, "shop", tiered.CacheWriterOptions[tiered.KeyParts]{Name: "offer"}, tiered.KeyOf("1", "2")), ""},
			{warningsOf(f, "shop", byInt{Name: "prodcut"}, 1), "cache=prodcut near=product"},
			{warningsOf(f, "shop", byInt{Name: "session"}, 1), `described="offer, product"`},
			{warningsOf(f, "shpo", byInt{Name: "product"}, 1), "the service describes none"},
			{warningsOf(f, "shop", byInt{Name: "product"}, 1), "FenceTTL is 1h0m0s, not 10s"},
			{warningsOf(f, "shop", byInt{Name: "product", ReplicaLag: time.Second}, 1), "ReplicaLag is 0s, not 1s"},
			{warningsOf(f, "shop", byInt{Name: "product", Scope: tiered.ScopeTenant}, 1), "Scope is global, not tenant"},
			{warningsOf(f, "shop", byInt{Name: "offer"}, 1), "Key is Shop(int):Item(int), not int"},
			{warningsOf(f, "shop", tiered.CacheWriterOptions[swapped]{Name: "offer"}, swapped{}), "not Item(int):Shop(int)"},
			{warningsOf(f, "shop", tiered.CacheWriterOptions[tiered.KeyParts]{Name: "offer"}, tiered.KeyOf("1")), "does not fit Shop(int):Item(int)"},
		} {
			if !strings.Contains(c.log, c.want) || c.want == "" && c.log != "" {
				t.Errorf("got %q, want %q", c.log, c.want)
			}
		}
		equal(t, "tombstones of the unknown cache", f.admin.Exists(t.Context(), "shop:prodcut:1").Val(), 1)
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
