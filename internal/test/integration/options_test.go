package integration_test

import (
	"context"
	"fmt"
	"iter"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// wantBadNumbersNamed tries bad values in every numeric field of valid, so that a new option cannot go unchecked.
func wantBadNumbersNamed[O any](t *testing.T, valid O, mayBeNegative map[string]bool, build func(O) error) {
	t.Helper()
	for field := range reflect.TypeFor[O]().Fields() {
		var bad []any
		switch kind := field.Type.Kind(); {
		case field.Type == reflect.TypeFor[time.Duration]():
			bad = []any{-1, 1, 999 * time.Microsecond, int64(math.MaxInt64)}
		case kind == reflect.Float64:
			bad = []any{-1, 1.5, math.NaN()}
		case kind == reflect.Int || kind == reflect.Int64:
			bad = []any{-1}
		}
		if mayBeNegative[field.Name] {
			bad = bad[1:]
		}
		for _, value := range bad {
			opts := valid
			reflect.ValueOf(&opts).Elem().FieldByIndex(field.Index).Set(reflect.ValueOf(value).Convert(field.Type))
			t.Run(fmt.Sprint(field.Name, "=", value), func(t *testing.T) { wantErrNaming(t, build(opts), field.Name) })
		}
	}
}

func TestBadOptionIsNamed(t *testing.T) {
	t.Parallel()
	rdb := testbed.Connect(t, testbed.RunEmbedded(t), testbed.ClientOptions{})
	for _, build := range []func(tiered.Options) error{
		func(o tiered.Options) error { return errOf(tiered.New(rdb, o)) },
		func(o tiered.Options) error { return errOf(tiered.NewWriter(rdb, o)) },
	} {
		wantErrNaming(t, build(tiered.Options{}), "Service")
		wantBadNumbersNamed(t, tiered.Options{Service: "shop"}, nil, build)
	}
}

func TestBadCacheOptionIsNamed(t *testing.T) {
	t.Parallel()
	type options = tiered.CacheOptions[int, product]
	f := newFleet(t, testbed.RunEmbedded(t), 1)
	plain, withTenants := f.instances[0].client, f.add(tenanted).client
	wantBadNumbersNamed(t, options{Name: "c"}, map[string]bool{"Jitter": true, "NotFoundTTL": true, "ReplicaLag": true},
		func(o options) error { return errOf(tiered.NewCache(plain, o)) })

	listKeys := func(context.Context) iter.Seq2[int, error] { return nil }
	for _, c := range []struct {
		client *tiered.Client
		opts   options
		says   string
	}{
		{nil, options{Name: "c"}, "nil"},
		{plain, options{}, "Name"},
		{plain, options{Name: "product"}, "Name"},
		{plain, options{Name: "c", Admit: 3}, "Admit"},
		{plain, options{Name: "c", Scope: 3}, "Scope"},
		{plain, options{Name: "c", Scope: tiered.ScopeTenant}, "Options.Tenant"},
		{withTenants, options{Name: "c"}, "Scope"},
		{withTenants, options{Name: "c", Scope: tiered.ScopeTenant, ListKeys: listKeys}, "ListKeys"},
	} {
		wantErrNaming(t, errOf(tiered.NewCache(c.client, c.opts)), c.says)
	}
	wantErrNaming(t, errOf(tiered.NewCache(plain, tiered.CacheOptions[*product, int]{Name: "c"})), `"c"`, "product", "CacheOptions.Key")
	wantErrNaming(t, errOf(tiered.NewCache(plain, tiered.CacheOptions[struct{ X float64 }, int]{Name: "c"})), "CacheOptions.Key")
	check(t, errOf(tiered.NewCache(plain, options{Name: "c"}))) // no failure has taken the name
}

func TestBadCacheWriterOptionIsNamed(t *testing.T) {
	t.Parallel()
	type options = tiered.CacheWriterOptions[int]
	w := newFleet(t, testbed.RunEmbedded(t), 0).outsider(tiered.Options{}).Writer
	build := func(o options) error { return errOf(tiered.NewCacheWriter(w, o)) }
	wantBadNumbersNamed(t, options{Name: "c"}, map[string]bool{"ReplicaLag": true}, build)
	wantErrNaming(t, build(options{}), "Name")
	wantErrNaming(t, build(options{Name: "c", Scope: tiered.ScopeTenant}), "Options.Tenant")
	wantErrNaming(t, errOf(tiered.NewCacheWriter(nil, options{Name: "c"})), "nil")
}

func TestClientThatCouldReadOldValuesIsRefused(t *testing.T) {
	t.Parallel()
	addrs := testbed.RunEmbedded(t).Addrs()
	refused := func(rdb redis.UniversalClient, says string) {
		t.Helper()
		wantErrNaming(t, errOf(tiered.New(rdb, tiered.Options{Service: "shop"})), says)
		wantErrNaming(t, errOf(tiered.NewWriter(rdb, tiered.Options{Service: "shop"})), says)
	}
	refused(nil, "nil")
	refused((*redis.Client)(nil), "nil")
	refused((*redis.ClusterClient)(nil), "nil")
	for says, rdb := range map[string]redis.UniversalClient{
		"Ring":           redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"one": addrs[0]}}),
		"ReadOnly":       redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, ReadOnly: true}),
		"RouteRandomly":  redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, RouteRandomly: true}),
		"RouteByLatency": redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, RouteByLatency: true}),
	} {
		refused(rdb, says)
		check(t, rdb.Close())
	}
}

func TestBadVersionIsNamed(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		ctx, c := t.Context(), f.instances[0].cache
		for _, err := range []error{
			c.Invalidate(ctx, 1, -7), c.MarkDeleted(ctx, 1, -7), c.Set(ctx, 1, product{Version: -7}), errOf(c.GetAtLeast(ctx, 1, -7)),
			errOf(c.GetOrLoad(ctx, 1, func(context.Context, int) (product, error) { return product{Version: -7}, nil })),
		} {
			wantErrNaming(t, err, `"product"`, "-7", "negative")
		}
		wantErrNaming(t, errOf(f.add(unversioned).cache.GetAtLeast(ctx, 1, 1)), "CacheOptions.Version")
	})
}

func TestDefaults(t *testing.T) {
	onEach(t, 0, func(t *testing.T, f *fleet) {
		a := f.add(func(c *config) {
			c.Cache = tiered.CacheOptions[int, product]{Name: "product", Load: c.Cache.Load, Version: c.Cache.Version}
		})
		began := time.Now()
		about := func(what string, got, least, most time.Duration) {
			t.Helper()
			if got < least-time.Since(began)-50*time.Millisecond || got > most+time.Since(began)+50*time.Millisecond {
				t.Errorf("%s: %v left", what, got)
			}
		}
		f.update(a, 1, 4900)
		testbed.Eventually(t, "a local copy", func() bool { return a.get(1).Source == viaLocal })
		a.wantNotFound(2)
		info := a.inspect(1)
		about("TTL", info.Redis.ExpiresIn, 54*time.Second, 66*time.Second)
		about("LocalTTL", info.Local.ExpiresIn, 30*time.Second, 30*time.Second)
		about("FenceTTL", info.FloorLeft, 10*time.Second, 10*time.Second)
		about("NotFoundTTL", a.inspect(2).Redis.ExpiresIn, 5*time.Second, 5*time.Second)
	})
}

func TestLargestCountsWork(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		ids := f.origin.seed(3, 4900)
		f.instances[0].wantMany(ids, allAt(ids, 4900))
		f.instances[0].want(0, 4900)
	}, func(c *config) {
		o := &c.Cache
		o.Schema, o.MaxValueBytes, o.HotReads, o.MaxLoads, o.MaxBatch = math.MaxInt, math.MaxInt, math.MaxInt, math.MaxInt, math.MaxInt
	})
}
