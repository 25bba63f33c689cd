package integration_test

// What a caller lends is the library's only until the call returns.

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// pooled is a framework's context, which is reused for the next request.
type pooled struct {
	context.Context
	values sync.Map
}

func (p *pooled) Value(key any) any {
	if key == "self" {
		return p
	}
	if value, ok := p.values.Load(key); ok {
		return value
	}
	return p.Context.Value(key)
}

func (p *pooled) serve(shop string) *pooled {
	p.values.Store("shop", shop)
	p.values.Store("database", shop)
	return p
}

// carrying lets p end with ctx, which is the same in each call.
func (p *pooled) carrying(ctx context.Context) context.Context {
	if p.Context == nil {
		p.Context = ctx
	}
	return p
}

func textOf(ctx context.Context, key string) string {
	text, _ := ctx.Value(key).(string)
	return text
}

// outliving is a cache whose load outlives its call in one way or another. The loader waits at the gate before it
// looks at its key or context.
type outliving[K comparable] struct {
	cache *tiered.Cache[K, string]
	gate  *gate
	ended chan struct{} // gets a value for each load that was at the gate
}

// outlive makes a call whose load is at the gate when it returns.
func outlive[K comparable](in *instance, how string, ctx func(context.Context) context.Context, key K, opts tiered.CacheOptions[K, string]) outliving[K] {
	o := outliving[K]{gate: newGate(in.t), ended: make(chan struct{}, 100)}
	var gated atomic.Bool
	load := opts.Load
	opts.Name, opts.Admit, opts.TTL, opts.Jitter = "outliving", tiered.AdmitNone, time.Hour, -1
	opts.Load = func(ctx context.Context, key K) (string, error) {
		if gated.Load() {
			_ = o.gate.pass(ctx)
			defer func() { o.ended <- struct{}{} }()
		}
		return load(ctx, key)
	}
	switch how {
	case "refresh":
		opts.TTL, opts.StaleWhileRevalidate = 20*time.Millisecond, time.Hour
	case "audit":
		opts.AuditRate = 1
	}
	o.cache = newCache(in, opts)
	call, giveUp := context.WithCancel(in.ctx)
	defer giveUp()
	if how == "timeout" {
		go func() { <-o.gate.reached; giveUp() }()
	} else {
		check(in.t, errOf(o.cache.Get(ctx(call), key)))
		outlast(20 * time.Millisecond)
	}
	gated.Store(true)
	if _, err := o.cache.Get(ctx(call), key); (err != nil) != (how == "timeout") {
		in.t.Fatalf("the call ended with %v", err)
	}
	o.gate.wait()
	return o
}

// finish lets the load go on, and waits until Redis has had its result.
func (o outliving[K]) finish(in *instance, how string) {
	if how == "audit" {
		o.gate.open()
		<-o.ended
	} else {
		in.throughFill(o.gate.open)
	}
}

func forOutliving(t *testing.T, test func(t *testing.T, in *instance, how string), tweaks ...tweak) {
	for _, how := range []string{"refresh", "timeout", "audit"} {
		t.Run(how, func(t *testing.T) {
			onEach(t, 1, func(t *testing.T, f *fleet) { test(t, f.instances[0], how) }, tweaks...)
		})
	}
}

func asIs(ctx context.Context) context.Context { return ctx }

func wantText[K comparable](t *testing.T, ctx context.Context, cache *tiered.Cache[K, string], key K, want string) {
	t.Helper()
	got, err := cache.Get(ctx, key)
	check(t, err)
	equal(t, "value", got, want)
}

func TestLoaderKeepsItsTenantWhenTheContextIsReused(t *testing.T) {
	shopInContext := func(c *config) {
		c.Options.Tenant, c.Cache.Scope = func(ctx context.Context) string { return textOf(ctx, "shop") }, tiered.ScopeTenant
	}
	for name, shopOf := range map[string]func(context.Context) string{
		"what Tenant read": func(ctx context.Context) string { return textOf(ctx, "shop") },
		"TenantOf":         tiered.TenantOf,
		"another value":    func(ctx context.Context) string { return textOf(ctx, "database") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forOutliving(t, func(t *testing.T, in *instance, how string) {
				var saw sync.Map
				request := new(pooled).serve("anna")
				o := outlive(in, how, request.carrying, 1, tiered.CacheOptions[int, string]{Scope: tiered.ScopeTenant, Load: func(ctx context.Context, _ int) (string, error) {
					shop := shopOf(ctx)
					saw.Store(shop, true)
					request.serve("anna") // back again, so that a check after the load alone would pass
					return shop, nil
				}})
				request.serve("bert")
				o.finish(in, how)
				if _, other := saw.Load("bert"); other != (name == "another value") {
					t.Errorf("the loader saw the other shop: %v", other)
				}
				wantText(t, (&pooled{Context: in.ctx}).serve("anna"), o.cache, 1, "anna")
			}, shopInContext)
		})
	}
}

func TestLoadThatReachesThePooledContextIsNotKept(t *testing.T) {
	shopOf := func(ctx context.Context) string { return textOf(ctx.Value("self").(*pooled), "shop") }
	onEach(t, 1, func(t *testing.T, f *fleet) {
		in, request := f.instances[0], new(pooled).serve("anna")
		o := outlive(in, "timeout", request.carrying, 1,
			tiered.CacheOptions[int, string]{Scope: tiered.ScopeTenant, Load: func(ctx context.Context, _ int) (string, error) {
				defer request.serve("anna")
				return shopOf(ctx), nil
			}})
		// Another request of the same shop shares that load, and must get one of its own.
		asked := make(chan struct{}, 100)
		in.client.Observe(tiered.Hooks{Start: func(ctx context.Context, _ tiered.Operation) (context.Context, func(error)) {
			return ctx, func(error) { asked <- struct{}{} }
		}})
		other := later(t, func() (string, error) { return o.cache.Get((&pooled{Context: in.ctx}).serve("anna"), 1) })
		<-asked
		request.serve("bert")
		o.gate.open()
		equal(t, "value", other.must(), "anna")
		equal(t, "logged", in.logs.contains("LoadContext"), true)
	}, func(c *config) { c.Options.Tenant, c.Cache.Scope = shopOf, tiered.ScopeTenant })
}

func TestLoadContextStripsAllButTheTenant(t *testing.T) {
	type transaction struct{}
	onEach(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0].as("anna")
		got, err := in.cache.GetOrLoad(context.WithValue(in.ctx, transaction{}, true), 1, func(ctx context.Context, _ int) (product, error) {
			if ctx.Value(transaction{}) != nil || tenantOf(ctx) != "anna" || tiered.TenantOf(ctx) != "anna" {
				t.Errorf("the loader has the transaction %v and the tenant %q", ctx.Value(transaction{}), tenantOf(ctx))
			}
			return product{Price: 4900}, nil
		})
		check(t, err)
		equal(t, "price", got.Price, 4900)
		in.want(1, 4900, viaLocal)
	}, tenanted, func(c *config) {
		c.Options.LoadContext = func(context.Context) context.Context { return context.Background() }
	})
}

func TestKeyInAReusedBuffer(t *testing.T) {
	type key struct{ names [1]struct{ name string } }
	keyOf := func(name string) (k key) { k.names[0].name = name; return k }
	t.Parallel()
	forOutliving(t, func(t *testing.T, in *instance, how string) {
		buffer := []byte("anna")
		var sawBert atomic.Bool
		o := outlive(in, how, asIs, keyOf(unsafe.String(&buffer[0], 4)), tiered.CacheOptions[key, string]{
			Load: func(_ context.Context, k key) (string, error) {
				sawBert.CompareAndSwap(false, k.names[0].name == "bert")
				return strings.Clone(k.names[0].name), nil
			},
		})
		copy(buffer, "bert")
		o.finish(in, how)
		equal(t, "the loader saw the next key", sawBert.Load(), false)
		wantText(t, in.ctx, o.cache, keyOf("anna"), "anna")
		wantText(t, in.ctx, o.cache, keyOf("bert"), "bert")
	})
}

func TestTenantInAReusedBuffer(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		in, buffer := f.instances[0], []byte("anna")
		f.origin.commitAs("anna", 1, 4900)
		f.origin.commitAs("bert", 1, 5900)
		g, caller := f.origin.gateNext(), in.as(unsafe.String(&buffer[0], 4))
		ctx, giveUp := context.WithCancel(caller.ctx)
		go func() { <-g.reached; giveUp() }()
		wantErr(t, errOf(in.cache.Get(ctx, 1)), context.Canceled)
		copy(buffer, "bert")
		g.open()
		testbed.Eventually(t, "a local copy", func() bool { return in.as("anna").inspect(1).Local != nil })
		in.as("bert").want(1, 5900, viaOrigin)
		in.as("anna").want(1, 4900, viaLocal)
	}, tenanted)
}

func TestPointerKeyThatIsReused(t *testing.T) {
	type plain struct{ text string }
	type live struct{ text atomic.Value } // cannot be copied, so it is checked afterwards
	t.Run("plain", func(t *testing.T) {
		forOutliving(t, func(t *testing.T, in *instance, how string) {
			key := &plain{"shoes"}
			o := outlive(in, how, asIs, key, tiered.CacheOptions[*plain, string]{
				Key: func(k *plain) string { return k.text }, Load: func(_ context.Context, k *plain) (string, error) { return k.text, nil },
			})
			key.text = "hats"
			o.finish(in, how)
			equal(t, "hot key", o.cache.HotKeys(1)[0].Key.text, "shoes")
			wantText(t, in.ctx, o.cache, &plain{"shoes"}, "shoes")
		})
	})
	t.Run("live", func(t *testing.T) {
		forOutliving(t, func(t *testing.T, in *instance, how string) {
			key, textOf := new(live), func(k *live) string { return k.text.Load().(string) }
			key.text.Store("shoes")
			o := outlive(in, how, asIs, key, tiered.CacheOptions[*live, string]{
				Key: textOf, Load: func(_ context.Context, k *live) (string, error) { return textOf(k), nil },
			})
			key.text.Store("hats")
			o.finish(in, how)
			testbed.Eventually(t, "the load to be thrown away", func() bool { return in.logs.contains("key was changed") })
			key.text.Store("shoes")
			wantText(t, in.ctx, o.cache, key, "shoes")
		})
	})
}
