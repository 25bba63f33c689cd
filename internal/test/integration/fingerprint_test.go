package integration_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/codec/fastjson"
	"github.com/nearcache/nearcache/tiered"
)

// A deploy adds a field, and leaves Schema alone.
type (
	oldItem struct{ Price int }
	newItem struct {
		Price   int
		InStock bool
	}
)

func loading[K comparable, V any](v *V) func(context.Context, K) (V, error) {
	return func(context.Context, K) (V, error) { return *v, nil }
}

func TestEachReleaseGetsItsOwnValues(t *testing.T) {
	onEach(t, 3, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		was, is := oldItem{1}, newItem{1, true}
		before := newCache(a, tiered.CacheOptions[int, oldItem]{Name: "item", Admit: tiered.AdmitNone, Load: loading[int](&was)})
		after := newCache(b, tiered.CacheOptions[int, newItem]{Name: "item", Admit: tiered.AdmitNone, Load: loading[int](&is)})
		for _, write := range []func(context.Context, int) error{before.Delete, after.Delete} {
			for _, from := range []tiered.Source{viaOrigin, viaRedis} {
				wantEntry(a, before, 1, was, from)
				wantEntry(b, after, 1, is, from)
			}
			was.Price, is.Price = was.Price+1, is.Price+1
			check(t, write(a.ctx, 1))
		}
		wantEntry(a, before, 1, was, viaOrigin)
		wantEntry(b, after, 1, is, viaOrigin)

		// Neither a type's name, nor the width of a key, nor fastjson is a change.
		type renamed newItem
		c := f.instances[2]
		same := newCache(c, tiered.CacheOptions[int64, renamed]{Name: "item", Codec: fastjson.Codec(), Load: loading[int64](new(renamed))})
		wantEntry(c, same, 1, renamed(is), viaRedis)
	})
}

func TestKeysWhoseFieldsHaveSwappedMissEachOther(t *testing.T) {
	type before struct{ From, To int }
	type after struct{ To, From int }
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		wantEntry(a, newCache(a, tiered.CacheOptions[before, string]{Name: "fare", Load: loading[before](new("1 to 2"))}), before{1, 2}, "1 to 2", viaOrigin)
		wantEntry(b, newCache(b, tiered.CacheOptions[after, string]{Name: "fare", Load: loading[after](new("2 to 1"))}), after{1, 2}, "2 to 1", viaOrigin)
	})
}

func TestAChangedTypeKeepsWhatWasSetAndLoadsTheRestAgain(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		before := newCache(a, tiered.CacheOptions[int, oldItem]{Name: "item", Admit: tiered.AdmitNone})
		after := newCache(b, tiered.CacheOptions[int, newItem]{Name: "item", Admit: tiered.AdmitNone})
		getOrLoad := func(key int) newItem {
			got, err := after.GetOrLoad(b.ctx, key, loading[int](&newItem{9, true}))
			check(t, err)
			return got
		}
		check(t, before.Set(a.ctx, 1, oldItem{1}))
		equal(t, "stored under Schema alone", strings.Contains(f.admin.Get(a.ctx, "shop:item:1").Val(), ";0,v,"), true)
		wantEntry(b, after, 1, newItem{Price: 1}, viaRedis)
		equal(t, "what was Set", getOrLoad(1), newItem{Price: 1})

		check(t, errOf(before.GetOrLoad(a.ctx, 2, loading[int](&oldItem{9}))))
		wantErr(t, errOf(after.Get(b.ctx, 2)), tiered.ErrMiss)
		equal(t, "what was loaded", getOrLoad(2), newItem{9, true})
		wantEntry(a, before, 2, oldItem{9}, viaRedis)
		wantEntry(b, after, 2, newItem{9, true}, viaRedis)

		check(t, after.Set(b.ctx, 2, newItem{3, true}))
		wantEntry(a, before, 2, oldItem{3}, viaRedis)
		equal(t, "what was Set over it", getOrLoad(2), newItem{3, true})
		info, err := b.client.Inspect(b.ctx, "item", "", "2")
		equal(t, "Inspect finds it", err == nil && info.Redis != nil, true)
	})
}

// A deploy lowers the TTL, so what was Set before it has longer left than anything that is stored now.
func TestALowerTTLKeepsWhatWasSet(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		before := newCache(a, tiered.CacheOptions[int, string]{Name: "cart", TTL: 12 * time.Hour})
		after := newCache(b, tiered.CacheOptions[int, string]{Name: "cart", TTL: time.Hour})
		check(t, before.Set(a.ctx, 1, "full"))
		check(t, errOf(before.GetOrLoad(a.ctx, 2, loading[int](new("old")))))
		for key, want := range map[int]string{1: "full", 2: "loaded"} {
			got, err := after.GetOrLoad(b.ctx, key, loading[int](new("loaded")))
			check(t, err)
			equal(t, "value", got, want)
		}
		wantEntry(a, before, 1, "full", viaRedis)
	})
}
