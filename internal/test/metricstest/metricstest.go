// Package metricstest holds the tests that every way of reporting metrics must pass.
package metricstest

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

// Secret is every key's beginning, and the tenant.
const Secret = "s3cret"

// ErrOrigin is what loading the key Secret+"broken" fails with. Secret+"absent" is not found.
var ErrOrigin = errors.New("the origin is on fire")

// Series maps a metric's bare name and the values of its labels, as in "reads product local shop", to its value, or to
// a histogram's count. Labels come in the order of their names, with the service last.
type Series map[string]float64

// Attach starts to report client, and returns a way to collect.
type Attach func(t *testing.T, client *tiered.Client) func() Series

// Fleet returns two instances of the service "shop".
func Fleet(t *testing.T) *tieredtest.Fleet {
	return tieredtest.NewFleet(t, 2, tiered.Options{
		Service: "shop", MaxStaleness: time.Hour, Tenant: func(context.Context) string { return Secret },
	})
}

// Cache returns a tenant-scoped cache that admits every key. onLoad sees each loader's context.
func Cache(t *testing.T, client *tiered.Client, name string, onLoad ...func(context.Context)) *tiered.Cache[string, int] {
	cache, err := tiered.NewCache(client, tiered.CacheOptions[string, int]{
		Name: name, Scope: tiered.ScopeTenant, Admit: tiered.AdmitAll, TTL: time.Hour, LocalTTL: time.Hour,
		Load: func(ctx context.Context, key string) (int, error) {
			for _, see := range onLoad {
				see(ctx)
			}
			return 1, map[string]error{Secret + "broken": ErrOrigin, Secret + "absent": tiered.ErrNotFound}[key]
		},
	})
	WantErr(t, err, nil)
	return cache
}

// Get reads the key Secret+key.
func Get(ctx context.Context, t *testing.T, cache *tiered.Cache[string, int], key string, want error) {
	t.Helper()
	_, err := cache.Get(ctx, Secret+key)
	WantErr(t, err, want)
}

// WantErr fails the test unless got is want, which may be nil.
func WantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

// Run runs the tests.
func Run(t *testing.T, attach Attach) {
	t.Run("series follow the client", func(t *testing.T) { follow(t, attach) })
	t.Run("a name that is not UTF-8 is quoted", func(t *testing.T) {
		client := Fleet(t).Clients[0]
		collect := attach(t, client)
		Get(t.Context(), t, Cache(t, client, "bad\xff"), "1", nil)
		collect().want(t, Series{`loads "bad\xff" shop`: 1, `load_duration "bad\xff" shop`: 1})
	})
	t.Run("dependencies, intents and strict writes are counted", func(t *testing.T) { features(t, attach) })
	t.Run("replicas are counted", func(t *testing.T) { replicas(t, attach) })
	t.Run("a local hit allocates nothing and calls no hook", func(t *testing.T) { localHit(t, attach) })
}

func follow(t *testing.T, attach Attach) {
	fleet, ctx := Fleet(t), t.Context()
	client := fleet.Clients[0]
	collect := attach(t, client)
	here, there := Cache(t, client, "product"), Cache(t, fleet.Clients[1], "product")

	Get(ctx, t, there, "1", nil)
	for range 5 {
		Get(ctx, t, here, "1", nil)
	}
	Get(ctx, t, here, "absent", tiered.ErrNotFound)
	Get(ctx, t, here, "broken", ErrOrigin)
	WantErr(t, here.DeleteMany(ctx, []string{Secret + "2", Secret + "3"}), nil)
	WantErr(t, there.Delete(ctx, Secret+"1"), nil)
	testbed.Eventually(t, "the write to be heard", func() bool { return collect()["propagation_delay shop"] == 1 })
	collect().want(t, Series{
		"reads product local shop": 4, "reads product redis shop": 1, "reads product miss shop": 2,
		"loads product shop": 2, "load_errors product shop": 1, "invalidations product shop": 2,
		"redis_read_duration product shop": 5, "load_duration product shop": 2, "write_duration product shop": 1,
		"refused_fills product shop": 0, "expired_reads product shop": 0, "behind_reads product shop": 0,
		"shed_loads product shop": 0, "decode_errors product shop": 0, "redis_errors product shop": 0,
		"breaker_open 127.0.0.1:0 shop": 0, "outbox_depth shop": 0, "bus_vouching shop": 1, "flushes shop": 0,
		"repaired_writes shop": 0, "restores shop": 0,
		"deferred_writes shop": 0, "dropped_writes shop": 0, "mode normal shop": 1, "mode bypass shop": 0,
	})
	if bytes := collect()["local shop"]; bytes < 1<<10 {
		t.Errorf("the local tier is said to take %v bytes", bytes)
	}

	fleet.RedisDown()
	for _, key := range []string{"4", "5", "6"} {
		WantErr(t, here.Delete(ctx, Secret+key), tiered.ErrDeferred)
	}
	client.SetMode(tiered.ModeBypass)
	series := collect()
	series.want(t, Series{
		"breaker_open 127.0.0.1:0 shop": 1, "outbox_depth shop": 3, "deferred_writes shop": 3, "redis_errors product shop": 3,
		"mode normal shop": 0, "mode bypass shop": 1,
	})
	for name := range series {
		if strings.Contains(name, Secret) {
			t.Errorf("%q shows a key or a tenant", name)
		}
	}
}

func localHit(t *testing.T, attach Attach) {
	client, ctx := Fleet(t).Clients[0], t.Context()
	attach(t, client)
	cache := Cache(t, client, "product")
	Get(ctx, t, cache, "1", nil)
	var calls atomic.Int64
	client.Observe(tiered.Hooks{Start: func(ctx context.Context, _ tiered.Operation) (context.Context, func(error)) {
		calls.Add(1)
		return ctx, nil
	}})
	const runs = 10_000
	allocs := testing.AllocsPerRun(runs, func() { _, _ = cache.Get(ctx, Secret+"1") })
	if hits := cache.Stats().LocalHits; allocs != 0 || calls.Load() != 0 || hits < runs {
		t.Errorf("%d local hits made %v allocations each, and %d calls of a hook", hits, allocs, calls.Load())
	}
}

func (s Series) want(t *testing.T, want Series) {
	t.Helper()
	for name, value := range want {
		if got, found := s[name]; !found || got != value {
			t.Errorf("%s: got %v (reported: %t), want %v", name, got, found, value)
		}
	}
}
