package frameworks_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

type options = tiered.CacheOptions[string, string]

func runRedis(t *testing.T) testbed.Redis {
	if testing.Short() {
		return testbed.RunEmbedded(t)
	}
	return testbed.RunServer(t)
}

// instance returns a connected client. Each test's name is a service of its own.
func instance(t *testing.T, server testbed.Redis, w way) *tiered.Client {
	client := must(tiered.New(testbed.Connect(t, server, testbed.ClientOptions{}), tiered.Options{
		Service: t.Name(), Tenant: w.tenant, LoadContext: w.copy, RedisTimeout: patience, LocalBytes: 4 << 20, Logger: slog.New(slog.DiscardHandler),
	}))
	t.Cleanup(func() { _ = client.Close() })
	check(client.WaitConnected(t.Context()))
	return client
}

func newCache(client *tiered.Client, opts options) *tiered.Cache[string, string] {
	opts.Scope, opts.MaxWait = tiered.ScopeTenant, patience
	return must(tiered.NewCache(client, opts))
}

// visitor sends requests on one connection, as a proxy in front of several shops would.
type visitor struct {
	url    string
	client *http.Client
}

func newVisitor(t *testing.T, url string) visitor {
	v := visitor{url, &http.Client{Transport: &http.Transport{MaxConnsPerHost: 1}, Timeout: patience}}
	t.Cleanup(v.client.CloseIdleConnections)
	return v
}

// get returns the body, which is the error's text if there was one.
func (v visitor) get(shop, route, key string) string {
	request := must(http.NewRequest(http.MethodGet, v.url+"/"+route+"/"+key, nil))
	request.Header.Set("Shop", shop)
	reply, err := v.client.Do(request)
	check(err)
	defer reply.Body.Close()
	return string(must(io.ReadAll(reply.Body)))
}

// The order is forced:
//  1. A request of acme's starts a load, and returns without it.
//  2. A request of zeta's, for another key, gets the same context and buffers.
//  3. The loader reads its shop and its key.
//  4. Either that request is still there as the load ends, or one of acme's has the context again.
func TestALoadThatOutlivesItsRequest(t *testing.T) {
	server := runRedis(t)
	eachWay(t, func(t *testing.T, w way) {
		if !w.foreground {
			t.Run("a refresh", func(t *testing.T) { outlive(t, server, w, true) })
		}
		if !w.patient {
			t.Run("the caller gives up", func(t *testing.T) { outlive(t, server, w, false) })
		}
	})
}

// pausedLoad is the load of one round.
type pausedLoad struct {
	pooled                           any
	giveUp                           func()
	started, read, hasRead, end, out chan struct{}
}

func outlive(t *testing.T, server testbed.Redis, w way, refresh bool) {
	plain := way{tenant: shopOf}
	// The first stores values that expire at once. The second sees what the fleet is served.
	seeder := newCache(instance(t, server, plain), options{Name: "page", TTL: time.Millisecond, StaleWhileRevalidate: time.Hour})
	other := newCache(instance(t, server, plain), options{Name: "page", Load: func(_ context.Context, key string) (string, error) { return "acme " + key, nil }})

	var current atomic.Pointer[pausedLoad]
	var reused atomic.Bool
	client := instance(t, server, w)
	pages := newCache(client, options{Name: "page", StaleWhileRevalidate: time.Hour, Admit: tiered.AdmitAll, Load: func(ctx context.Context, key string) (string, error) {
		load := current.Load()
		if close(load.started); !refresh {
			load.giveUp()
		}
		<-load.read
		page := w.loader(ctx) + " " + key
		close(load.hasRead)
		<-load.end
		return page, nil
	}})
	client.Observe(tiered.Hooks{Start: func(ctx context.Context, op tiered.Operation) (context.Context, func(error)) {
		if op.Kind != tiered.OperationLoad {
			return ctx, nil
		}
		return ctx, func(error) { close(current.Load().out) }
	}})
	await := func(done chan struct{}) {
		select {
		case <-done:
		case <-time.After(patience / 2):
			t.Error("the load never got there")
		}
	}
	v := newVisitor(t, w.serve(t, func(c call) (string, error) {
		load := current.Load()
		if c.route == "load" {
			load = &pausedLoad{c.pooled, c.giveUp, make(chan struct{}), make(chan struct{}), make(chan struct{}), make(chan struct{}), make(chan struct{})}
			current.Store(load)
			defer await(load.started)
		}
		if c.route == "load" || c.route == "page" {
			return pages.Get(c.ctx, c.key)
		}
		if c.route != "ends" {
			reused.Store(c.pooled == load.pooled)
			close(load.read)
			await(load.hasRead)
		}
		if c.route != "read" {
			close(load.end)
			await(load.out)
		}
		return "", nil
	}))

	// gin's pool may hand out another context, so it takes a few rounds to see the same one twice.
	for round, reuses := 0, 0; reuses < 2 && !t.Failed(); round++ {
		if round == 200 {
			t.Fatal("the framework does not reuse its contexts")
		}
		key, first := fmt.Sprintf("anna%03d", round), context.Canceled.Error()
		if refresh {
			first = must(seeder.GetOrLoad(inShop("acme"), key, func(context.Context, string) (string, error) { return "old", nil }))
			time.Sleep(3 * time.Millisecond) // its TTL
		}
		if got := v.get("acme", "load", key); got != first {
			t.Fatalf("the first request got %q, want %q", got, first)
		}
		if reuses%2 == 0 {
			v.get("zeta", "both", "bert000")
		} else {
			v.get("zeta", "read", "bert000")
			v.get("acme", "ends", "bert000")
		}
		if reused.Load() {
			reuses++
		}
		entry, want := must(other.GetEntry(inShop("acme"), key)), "acme "+key
		if got := v.get("acme", "page", key); entry.Value != want || got != want {
			t.Errorf("another instance got %q, and this one %q; want %q", entry.Value, got, want)
		}
		if !w.racy && entry.Source != tiered.SourceRedis {
			t.Error("a load that was right was not kept")
		}
	}
}

// Nothing is forced here, so that the race detector sees what the library reads after a request has ended.
func TestTwoShopsAlternate(t *testing.T) {
	server := runRedis(t)
	eachWay(t, func(t *testing.T, w way) {
		if w.racy { // what the recipes ask of a service without LoadContext
			w.loader = tiered.TenantOf
		}
		w.patient = w.patient || w.foreground // or checking a load would call Tenant on the pooled context
		alternate(t, server, w)
	})
}

func alternate(t *testing.T, server testbed.Redis, w way) {
	var callers sync.Map // a key of "impatient" to its caller's giveUp
	load := func(ctx context.Context, key string) (string, error) {
		if giveUp, found := callers.LoadAndDelete(key); found {
			giveUp.(func())()
		}
		asked := strings.Clone(key)
		time.Sleep(time.Millisecond) // the query
		if shop := w.loader(ctx); key != asked || shop != tiered.TenantOf(ctx) {
			t.Errorf("the load of %s for %s saw %s for %s", asked, tiered.TenantOf(ctx), key, shop)
		}
		return w.loader(ctx) + " " + key, nil
	}
	client := instance(t, server, w)
	caches := map[string]*tiered.Cache[string, string]{}
	for _, opts := range []options{
		{Name: "refreshed", TTL: 2 * time.Millisecond, StaleWhileRevalidate: time.Hour},
		{Name: "audited", AuditRate: 1, Admit: tiered.AdmitAll},
		{Name: "impatient"},
	} {
		opts.Load = load
		caches[opts.Name] = newCache(client, opts)
	}
	url := w.serve(t, func(c call) (string, error) {
		if c.route == "give-up" {
			callers.Store(strings.Clone(c.key), c.giveUp)
			c.route = "impatient"
		}
		return caches[c.route].Get(c.ctx, c.key)
	})

	var visitors sync.WaitGroup
	for n := range 2 {
		v := newVisitor(t, url)
		visitors.Go(func() {
			for i := range 8 {
				for _, route := range []string{"refreshed", "audited", "give-up", "impatient"} {
					if route == "give-up" && w.patient {
						continue
					}
					for _, shop := range []string{"acme", "zeta"} {
						key := []string{"anna", "bert"}[i%2]
						if route == "give-up" || route == "impatient" {
							key = fmt.Sprintf("%s-%d-%d", shop, n, i)
						}
						if got := v.get(shop, route, key); got != shop+" "+key && (route != "give-up" || got != context.Canceled.Error()) {
							t.Errorf("%s asked for /%s/%s, and got %q", shop, route, key, got)
						}
					}
				}
			}
		})
	}
	visitors.Wait()

	stats := client.Stats().Caches
	if stats["refreshed"].ExpiredReads == 0 || stats["audited"].LocalHits == 0 {
		t.Errorf("nothing expired, or nothing was kept: %+v", stats)
	}
	if !w.foreground {
		testbed.Eventually(t, "a refresh and an audit", func() bool {
			return caches["refreshed"].Stats().Loads > 4 && caches["audited"].Stats().Audits > 0 // four were first loads
		})
	}
	for _, hot := range caches["audited"].HotKeys(10) {
		if hot.Tenant != "acme" && hot.Tenant != "zeta" || hot.Key != "anna" && hot.Key != "bert" {
			t.Errorf("nobody asked for the hot key %+v", hot)
		}
	}
}
