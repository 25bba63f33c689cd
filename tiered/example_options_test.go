package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// During a deploy, old and new code each keep their own shape of a value, and a write by either reaches both.
func ExampleCacheOptions_changedType() {
	ctx, shop := newShop()
	defer shop.close()
	type Price struct{ Cents int }
	before := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[int, int]{
		Name: "price",
		Load: func(_ context.Context, id int) (int, error) { return shop.rows()[id].Cents, nil },
	}))
	after := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[int, Price]{
		Name: "price",
		Load: func(_ context.Context, id int) (Price, error) { return Price{shop.rows()[id].Cents}, nil },
	}))
	read := func() {
		a, b := orExit(before.GetEntry(ctx, 1)), orExit(after.GetEntry(ctx, 1))
		fmt.Println(a.Value, a.Source, b.Value, b.Source)
	}

	read()
	read()
	shop.save(1, Product{"kettle", 5900, 2})
	exitOn(before.Delete(ctx, 1))
	read()
	// Output:
	// 4900 origin {4900} origin
	// 4900 local {4900} local
	// 5900 origin {5900} origin
}

// A struct key needs no Key function, and its fields cannot run into each other.
func ExampleCacheOptions_structKeys() {
	ctx, shop := newShop()
	defer shop.close()
	type Search struct {
		Text string
		Page int
	}
	results := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[Search, []int]{
		Name: "search",
		Load: func(context.Context, Search) ([]int, error) { return []int{1}, nil },
	}))

	orExit(results.Get(ctx, Search{"ratio 1:2", 3}))
	fmt.Println(shop.rdb.Keys(ctx, "shop:search:*").Val())
	// Output: [shop:search:ratio 1%3A2:3]
}

// A value that says when it ends is never served after that.
func ExampleCacheOptions_ttlFor() {
	ctx, shop := newShop()
	defer shop.close()
	ends := map[string]time.Time{"running": time.Now().Add(time.Hour), "over": time.Now().Add(-time.Hour)}
	offers := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[string, time.Time]{
		Name:   "offer",
		Load:   func(_ context.Context, code string) (time.Time, error) { return ends[code], nil },
		TTLFor: func(_ string, end time.Time) time.Duration { return time.Until(end) }, // negative: not cached
	}))

	for _, code := range []string{"running", "running", "over", "over"} {
		fmt.Println(code, orExit(offers.GetEntry(ctx, code)).Source)
	}
	// Output:
	// running origin
	// running local
	// over origin
	// over origin
}

// A caller may change what it gets, unless the cache is Shared.
func ExampleCacheOptions_ownership() {
	ctx, shop := newShop()
	defer shop.close()
	tags := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[int, []string]{
		Name:  "tags",
		Admit: tiered.AdmitAll,
		Load:  func(context.Context, int) ([]string, error) { return []string{"sale", "new"}, nil },
	}))

	mine := orExit(tags.Get(ctx, 1))
	slices.Sort(mine)
	fmt.Println(mine, orExit(tags.Get(ctx, 1)))
	// Output: [new sale] [sale new]
}

// NewCache names a field that JSON would lose, and Omit allows that.
func ExampleCacheOptions_omit() {
	type User struct {
		Name     string
		Password string `json:"-"`
	}
	ctx, shop := newShop()
	defer shop.close()
	client, options := shop.instance(), tiered.CacheOptions[int, User]{
		Name: "user",
		Load: func(context.Context, int) (User, error) { return User{"anna", "secret"}, nil },
	}
	_, err := tiered.NewCache(client, options)
	fmt.Println(err)

	options.Omit = []string{"User.Password"}
	users := orExit(tiered.NewCache(client, options))
	fmt.Printf("%+v\n", orExit(users.Get(ctx, 1)))
	// Output:
	// tiered: cache "user": JSON never carries User.Password (tagged json:"-"). If the cache may lose that, set Omit: []string{"User.Password"}. To keep it: Codec: codec.MessagePack() carries a field that is tagged json:"-"
	// {Name:anna Password:}
}

// Ids that do not exist are turned away without a load, and a new row is found once it is invalidated.
func ExampleCacheOptions_listKeys() {
	ctx, shop := newShop()
	defer shop.close()
	options := shop.productOptions()
	options.ListKeys = func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for id := range shop.rows() {
				if !yield(id, nil) {
					return
				}
			}
		}
	}
	products := orExit(tiered.NewCache(shop.instance(), options))
	absent := 1000
	scrape := func() bool {
		absent++
		_, err := products.Get(ctx, absent)
		return errors.Is(err, tiered.ErrNotFound)
	}
	waitUntil(func() bool { return scrape() && products.Stats().FilteredReads > 0 }) // the first scan runs in the background

	loads := products.Stats().Loads
	fmt.Println("not found:", scrape(), "loads:", products.Stats().Loads-loads)

	shop.save(4, Product{"saucer", 400, 1})
	exitOn(products.Invalidate(ctx, 4, 1))
	fmt.Println(products.Get(ctx, 4))
	// Output:
	// not found: true loads: 0
	// {saucer 400 1} <nil>
}

// Past its TTL a value is served at once, while a load replaces it.
func ExampleCacheOptions_staleWhileRevalidate() {
	ctx, shop := newShop()
	defer shop.close()
	options := shop.productOptions()
	options.TTL, options.StaleWhileRevalidate = 10*time.Millisecond, time.Hour
	products := orExit(tiered.NewCache(shop.instance(), options))
	orExit(products.Get(ctx, 1))

	shop.save(1, Product{"kettle", 5900, 2}) // with no invalidation, which would end the old value at once
	time.Sleep(2 * options.TTL)
	entry := orExit(products.GetEntry(ctx, 1))
	fmt.Println("expired:", entry.Value)

	waitUntil(func() bool { entry = orExit(products.GetEntry(ctx, 1)); return entry.Version > 1 })
	fmt.Println("replaced:", entry.Value)
	// Output:
	// expired: {kettle 4900 1}
	// replaced: {kettle 5900 2}
}

// An expired value covers for an origin that is down. An invalidated one never does.
func ExampleCacheOptions_staleIfError() {
	ctx, shop := newShop()
	defer shop.close()
	rates := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[string, float64]{
		Name:         "rate",
		TTL:          10 * time.Millisecond,
		StaleIfError: time.Hour,
		Load:         func(context.Context, string) (float64, error) { return 0, errors.New("the bank is down") },
	}))
	orExit(rates.GetOrLoad(ctx, "EUR", func(context.Context, string) (float64, error) { return 1.08, nil }))

	waitUntil(func() bool { return orExit(rates.GetEntry(ctx, "EUR")).Expired })
	fmt.Println(rates.Get(ctx, "EUR"))

	exitOn(rates.Delete(ctx, "EUR"))
	fmt.Println(rates.Get(ctx, "EUR"))
	// Output:
	// 1.08 <nil>
	// 0 the bank is down
}
