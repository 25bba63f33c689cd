// What a local hit costs. It is apart from package tiered, or go-json would be in the go.sum of everyone who imports that.
package hits_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/codec/fastjson"
	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type dish struct {
	ID          int64
	Name, About string
	Cents       int
	Tags        []string
}

type dishes struct {
	Name   string
	Dishes []dish
}

func menuOf(n int) (m dishes) {
	for i := range n {
		m.Dishes = append(m.Dishes, dish{int64(i), fmt.Sprint("Pizza number ", i), "Tomato, mozzarella and fresh basil", 900 + i, []string{"vegetarian", "gluten", "milk"}})
	}
	return m
}

func (m dishes) byHand() dishes {
	m.Dishes = slices.Clone(m.Dishes)
	for i := range m.Dishes {
		m.Dishes[i].Tags = slices.Clone(m.Dishes[i].Tags)
	}
	return m
}

type profile struct {
	Settings map[string]string
	Friends  []*dish
	Boss     *profile
}

func (p *profile) byHand() *profile {
	if p == nil {
		return nil
	}
	copied := &profile{maps.Clone(p.Settings), slices.Clone(p.Friends), p.Boss.byHand()}
	for i, friend := range copied.Friends {
		copied.Friends[i] = new(*friend)
		copied.Friends[i].Tags = slices.Clone(friend.Tags)
	}
	return copied
}

func hitsOf[V any](tb testing.TB, shared bool, v V) func() V {
	client := tieredtest.New(tb, tiered.Options{MaxStaleness: time.Hour})
	cache := must(tiered.NewCache(client, tiered.CacheOptions[int, V]{
		Name: "value", Shared: shared, Admit: tiered.AdmitAll, TTL: time.Hour, LocalTTL: time.Hour,
		Load: func(context.Context, int) (V, error) { return v, nil },
	}))
	ctx := context.Background()
	must(cache.Get(ctx, 1))
	return func() V { return must(cache.Get(ctx, 1)) }
}

func TestAFlatOrSharedHitAllocatesNothing(t *testing.T) {
	type flat struct {
		ID   int64
		Name string
		At   time.Time
	}
	flatHit, sharedHit := hitsOf(t, false, flat{1, "anna", time.Now()}), hitsOf(t, true, menuOf(2))
	if n := testing.AllocsPerRun(1000, func() { flatHit(); sharedHit() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// BenchmarkCopy has the ways to get a value take turns, and reports their ratios.
func BenchmarkCopy(b *testing.B) {
	user := &profile{Settings: map[string]string{}, Boss: &profile{}}
	for i, d := range menuOf(12).Dishes {
		user.Settings[strings.Repeat("k", i+1)], user.Friends = d.Name, append(user.Friends, &d)
	}
	b.Run("small", func(b *testing.B) { compareWays(b, menuOf(1), dishes.byHand) })
	b.Run("menu", func(b *testing.B) { compareWays(b, menuOf(36), dishes.byHand) })
	b.Run("large", func(b *testing.B) { compareWays(b, menuOf(3600), dishes.byHand) })
	b.Run("maps and pointers", func(b *testing.B) { compareWays(b, user, (*profile).byHand) })
}

func compareWays[V any](b *testing.B, v V, byHand func(V) V) {
	kit, fast := must(value.NewKit[V](nil, nil)), must(value.NewKit[V](fastjson.Codec(), nil))
	encoded := string(must(kit.Encode(v)))
	decoded := must(kit.Decode(encoded))
	ways := map[string]func() V{
		"hit": hitsOf(b, false, v), "shared": hitsOf(b, true, v),
		"hand":     func() V { return byHand(v) },
		"fastjson": func() V { return must(fast.Decode(encoded)) },
		"codec":    func() V { return must(kit.Decode(string(must(kit.Encode(v))))) }, // what a fill does besides
		"compare":  func() V { return must(v, kit.Compare(v, decoded)) },
	}
	turn, times := 1+100_000/len(encoded), map[string][]float64{}
	for b.Loop() {
		for name, way := range ways {
			began := time.Now()
			for range turn {
				way()
			}
			times[name] = append(times[name], float64(time.Since(began))/float64(turn))
		}
	}
	median := func(name string) float64 { return slices.Sorted(slices.Values(times[name]))[len(times[name])/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(encoded)), "encoded-B")
	b.ReportMetric(median("hit"), "hit-ns")
	b.ReportMetric(median("shared"), "shared-ns")
	b.ReportMetric(median("hit")/median("hand"), "hit/hand")
	b.ReportMetric(median("fastjson")/median("hit"), "fastjson/hit")
	b.ReportMetric(median("compare")/median("codec"), "compare/codec")
}
