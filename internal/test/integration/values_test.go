package integration_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// verbatim stores bytes as they are, so that a value can pass for part of a record.
type verbatim struct{}

func (verbatim) Marshal(v any) ([]byte, error) { return v.([]byte), nil }

func (verbatim) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = data
	return nil
}

// wantRoundTrip checks that a value, loaded or Set, comes back the same from every tier, beside another schema's.
func wantRoundTrip[V any](f *fleet, codec tiered.Codec, value V) {
	f.t.Helper()
	ctx, name := f.t.Context(), fmt.Sprint(len(f.instances[0].client.Stats().Caches))
	var caches []*tiered.Cache[int, V]
	for n, in := range f.instances {
		caches = append(caches, newCache(in, lasting(tiered.CacheOptions[int, V]{
			Name: name, Schema: n / 2, Codec: codec, Version: func(V) int64 { return 0 },
			Load: func(context.Context, int) (V, error) { return value, nil },
		})))
	}
	check(f.t, caches[0].Set(ctx, 2, value))
	f.settle()
	for _, read := range []struct {
		cache, key int
		from       tiered.Source
	}{{0, 1, viaOrigin}, {0, 1, viaLocal}, {2, 1, viaOrigin}, {1, 1, viaRedis}, {1, 1, viaLocal}, {1, 2, viaRedis}} {
		got, err := caches[read.cache].GetEntry(ctx, read.key)
		if err != nil || got.Source != read.from || !reflect.DeepEqual(got.Value, value) {
			f.t.Errorf("%#v: read %v got %+v, %v", value, read, got, err)
		}
	}
	many, err := caches[1].GetMany(ctx, []int{1, 2, 3})
	if err != nil || len(many) != 3 {
		f.t.Errorf("%#v: GetMany got %v, %v", value, many, err)
	}
}

func TestNoValueIsTakenForAbsent(t *testing.T) {
	onEach(t, 3, func(t *testing.T, f *fleet) {
		wantRoundTrip(f, nil, "")
		wantRoundTrip(f, nil, 0)
		wantRoundTrip(f, nil, false)
		wantRoundTrip(f, nil, (*product)(nil))
		wantRoundTrip(f, nil, []int(nil))
		wantRoundTrip(f, nil, []int{})
		wantRoundTrip(f, nil, struct{}{})
		wantRoundTrip(f, nil, int64(math.MaxInt64))
		f.share(1, 4900)
		var everyByte []byte
		for b := range 256 {
			everyByte = append(everyByte, byte(b))
		}
		for _, raw := range [][]byte{
			{}, {0}, everyByte, bytes.Repeat(everyByte, 1000), []byte("nc1||||||||;"), []byte("0,n,,9999999999999,,a,0:"),
			[]byte(f.admin.Get(t.Context(), recordKey(1)).Val()),
		} {
			wantRoundTrip(f, verbatim{}, raw)
		}
	})
}

func TestSetOfAValueThatCannotBeEncodedStillInvalidates(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		cache := newCache(a, lasting(tiered.CacheOptions[int, float64]{Name: "rate"}))
		check(t, cache.Set(a.ctx, 1, 0.5))
		wantEntry(a, cache, 1, 0.5, viaRedis)
		wantErrNaming(t, cache.Set(a.ctx, 1, math.NaN()), "rate", "encode")
		wantErr(t, errOf(cache.Get(a.ctx, 1)), tiered.ErrMiss)
	})
}

func TestCallersCannotChangeWhatOthersRead(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, g := f.instances[0], newGate(t)
		plain := newCache(a, lasting(tiered.CacheOptions[int, []byte]{Name: "plain", Codec: verbatim{}}))
		cloned := newCache(a, lasting(tiered.CacheOptions[int, []byte]{
			Name: "cloned", Codec: verbatim{}, Clone: bytes.Clone, Version: func([]byte) int64 { return 1 },
			Load: func(ctx context.Context, _ int) ([]byte, error) { return []byte("good"), g.pass(ctx) },
		}))
		spoil := func(value []byte, err error) {
			t.Helper()
			check(t, err)
			equal(t, "value", string(value), "good")
			copy(value, "evil")
		}
		given := []byte("good")
		spoil(given, plain.Set(a.ctx, 1, given))
		spoil(plain.Get(a.ctx, 1))

		first := later(t, func() ([]byte, error) { return cloned.Get(a.ctx, 1) })
		g.wait()
		second := join(a, func(ctx context.Context) ([]byte, error) { return cloned.Get(ctx, 1) })
		g.open()
		spoil(first.result())
		spoil(second.result())
		check(t, cloned.Set(a.ctx, 2, []byte("good")))
		check(t, cloned.Set(a.ctx, 3, []byte("good")))
		for range 3 {
			spoil(cloned.Get(a.ctx, 1))
			spoil(cloned.GetAtLeast(a.ctx, 2, 1))
			many, err := cloned.GetMany(a.ctx, []int{3, 4})
			spoil(many[3], err)
			spoil(many[4], err)
		}
	})
}

func TestValueAboveMaxValueBytesIsReturnedButNotCached(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		text := func(size int) string { return strings.Repeat("x", size-len(`""`)) }
		cache := newCache(a, lasting(tiered.CacheOptions[int, string]{
			Name: "text", MaxValueBytes: 1000, MaxWait: time.Hour, Version: func(s string) int64 { return int64(len(s)) },
			Load: func(_ context.Context, size int) (string, error) { return text(size), nil },
		}))
		wantEntry(a, cache, 1000, text(1000), viaOrigin)
		wantEntry(a, cache, 1000, text(1000), viaLocal)
		wantEntry(a, cache, 1001, text(1001), viaOrigin)
		wantEntry(a, cache, 1001, text(1001), viaOrigin)
		equal(t, "a log of it", a.logs.contains("MaxValueBytes"), true)

		check(t, cache.Set(a.ctx, 1000, text(1001)))
		info, err := a.client.Inspect(a.ctx, "text", "", "1000")
		if err != nil || info.Redis != nil || info.Local != nil {
			t.Fatalf("after a Set that is too large: %+v, %v", info, err)
		}
	})
}

// priceIsTTL makes TTLFor return a product's price, in nanoseconds.
func priceIsTTL(c *config) {
	c.Cache.TTLFor = func(_ int, p product) time.Duration { return time.Duration(p.Price) }
	c.Cache.StaleWhileRevalidate, c.Cache.StaleIfError = time.Hour, time.Hour
}

func TestTTLForIsAHardEnd(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		for id, ttl := range []time.Duration{-time.Hour, -1, 1, 999 * time.Microsecond, time.Millisecond, 50 * time.Millisecond} {
			row := f.origin.commit(id, int(ttl))
			a.want(id, row.Price, viaOrigin)
			check(t, a.cache.Set(a.ctx, 100+id, row))
			outlast(max(ttl, 0))
			a.want(id, row.Price, viaOrigin)
			a.wantNotFound(100+id, viaOrigin)
		}
		for id, c := range map[int]struct{ ttl, least, most time.Duration }{
			10: {0, 50 * time.Minute, 66 * time.Minute},
			11: {5 * time.Hour, 5*time.Hour - patience, 5*time.Hour + time.Second},
			12: {math.MaxInt64, 24 * time.Hour, math.MaxInt64},
		} {
			f.share(id, int(c.ttl))
			if left := a.inspect(id).Redis.ExpiresIn; left < c.least || left > c.most {
				t.Errorf("with TTLFor of %v, the value lives %v", c.ttl, left)
			}
		}
	}, priceIsTTL)
}

// TTLFor is often the time until something in the value, such as a token, runs out.
func TestSlowRedisDoesNotStretchTTLFor(t *testing.T) {
	const ttl = 500 * time.Millisecond
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		for id, store := range []func(product) error{
			func(p product) error { return errOf(a.cache.Get(a.ctx, p.ID)) },
			func(p product) error { return a.cache.Set(a.ctx, p.ID, p) },
		} {
			row := f.origin.commit(id, int(ttl))
			hold := a.proxy.HoldRequests(testbed.Is("fill", "write"))
			call := laterErr(t, func() error { return store(row) })
			await(t, "the value", hold.Reached)
			outlast(ttl)
			hold.Release()
			call.must()
			if got := b.get(id); got.Source != viaOrigin {
				t.Errorf("way %d: served from %v after its end", id, got.Source)
			}
		}
	}, priceIsTTL)
}

// wantSpellings checks where Redis holds each key, and that the keys share nothing.
func wantSpellings[K comparable](f *fleet, key func(K) string, spellings map[K]string) {
	f.t.Helper()
	a := f.instances[0]
	name := fmt.Sprint("c", len(a.client.Stats().Caches))
	cache := newCache(a, lasting(tiered.CacheOptions[K, string]{
		Name: name, Key: key, Load: func(_ context.Context, key K) (string, error) { return spellings[key], nil },
	}))
	var want []string
	for key, spelled := range spellings {
		wantEntry(a, cache, key, spelled, viaOrigin)
		wantEntry(a, cache, key, spelled, viaLocal)
		check(f.t, cache.Delete(a.ctx, key))
		wantEntry(a, cache, key, spelled, viaOrigin)
		want = append(want, "shop:"+name+":"+spelled)
	}
	slices.Sort(want)
	equal(f.t, "records", fmt.Sprintf("%q", f.redisKeys("shop:"+name+":*")), fmt.Sprintf("%q", want))
}

func TestKeysAreSpelledDistinctly(t *testing.T) {
	type pair struct{ First, second string }
	type nested struct {
		Addr  netip.Addr
		Pages [2]int8
		On    bool
	}
	onEach(t, 1, func(t *testing.T, f *fleet) {
		wantSpellings(f, nil, map[string]string{"": "", "a b": "a b", "a:b": "a%3Ab", "a%3Ab": "a%253Ab", "{#}": "%7B%23%7D"})
		wantSpellings(f, nil, map[pair]string{{"a:b", "c"}: "a%3Ab:c", {"a", "b:c"}: "a:b%3Ac", {"", "a"}: ":a", {"a", ""}: "a:"})
		wantSpellings(f, nil, map[nested]string{{netip.IPv6Loopback(), [2]int8{-1, 2}, true}: "%3A%3A1:-1:2:true"})
		wantSpellings(f, nil, map[[2]byte]string{{0xab, 1}: "ab01"})
		wantSpellings(f, func(x float64) string { return fmt.Sprint("x:", x) }, map[float64]string{0.5: "x%3A0.5", 2: "x%3A2"})
	})
}

func TestLongKeysAreShortenedAndStayApart(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, long := f.instances[0], strings.Repeat("x", 1<<16)
		cache := newCache(a, tiered.CacheOptions[string, byte]{
			Name: "last", TTL: time.Hour, Admit: tiered.AdmitNone, // so that Redis must tell them apart
			Load: func(_ context.Context, key string) (byte, error) { return key[len(key)-1], nil },
		})
		for _, from := range []tiered.Source{viaOrigin, viaRedis} {
			wantEntry(a, cache, long+"1", '1', from)
			wantEntry(a, cache, long+"2", '2', from)
		}
		equal(t, "hashed records", len(f.redisKeys("shop:last:#*")), 2)
	})
}

// Two times can differ as Go values and yet be one key.
func TestWriteDropsEveryKeyOfTheSameSpelling(t *testing.T) {
	// A fake clock has no monotonic reading for the keys to differ in.
	onEachInRealTime(t, 1, func(t *testing.T, f *fleet) {
		a, now := f.instances[0], time.Now()
		cache := newCache(a, lasting(tiered.CacheOptions[time.Time, int]{Name: "day", Key: func(t time.Time) string { return t.UTC().String() }}))
		for n := range 2 {
			check(t, cache.Set(a.ctx, now, n))
			wantEntry(a, cache, now, n, viaRedis)
			wantEntry(a, cache, now.Round(0), n, viaRedis)
		}
	})
}

func TestPointerKeyGoesByWhatItPointsTo(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		cache := newCache(a, lasting(tiered.CacheOptions[*string, string]{
			Name: "query", Key: func(q *string) string { return *q }, Load: func(_ context.Context, q *string) (string, error) { return *q, nil },
		}))
		reused := new("shoes")
		wantEntry(a, cache, reused, "shoes", viaOrigin)
		*reused = "hats"
		wantEntry(a, cache, reused, "hats", viaOrigin)
		wantEntry(a, cache, new("shoes"), "shoes", viaLocal)
	})
}
