package tiered_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// A write on one instance drops the local copy on another.
func ExampleCache_Invalidate() {
	ctx, shop := newShop()
	defer shop.close()
	a, b := shop.instance(), shop.instance()
	here, there := orExit(tiered.NewCache(a, shop.productOptions())), orExit(tiered.NewCache(b, shop.productOptions()))
	exitOn(there.Warm(ctx, slices.Values([]int{1})))

	shop.save(1, Product{"kettle", 5900, 2})
	exitOn(here.Invalidate(ctx, 1, 2))

	exitOn(b.WaitConnected(ctx)) // the one network hop that the message takes
	fmt.Println(there.Get(ctx, 1))
	// Output: {kettle 5900 2} <nil>
}

func ExampleCache_InvalidateMany() {
	ctx, shop := newShop()
	defer shop.close()
	products := orExit(tiered.NewCache(shop.instance(), shop.productOptions()))
	orExit(products.GetMany(ctx, []int{1, 2}))

	shop.save(1, Product{"kettle", 3900, 2})
	shop.save(2, Product{"teapot", 1900, 2})
	exitOn(products.InvalidateMany(ctx, map[int]int64{1: 2, 2: 2})) // each id's new version

	fmt.Println(products.GetMany(ctx, []int{1, 2}))
	// Output: map[1:{kettle 3900 2} 2:{teapot 1900 2}] <nil>
}

// Set saves the next load, and an older version cannot replace a newer one.
func ExampleCache_Set() {
	ctx, shop := newShop()
	defer shop.close()
	products := orExit(tiered.NewCache(shop.instance(), shop.productOptions()))

	second, third := Product{"kettle", 5900, 2}, Product{"kettle", 6900, 3}
	shop.save(1, second)
	shop.save(1, third)
	exitOn(products.Set(ctx, 1, third))
	exitOn(products.Set(ctx, 1, second)) // from a request that was slow

	entry := orExit(products.GetEntry(ctx, 1))
	fmt.Println(entry.Value, entry.Source)
	// Output: {kettle 6900 3} redis
}

func ExampleCache_MarkDeleted() {
	ctx, shop := newShop()
	defer shop.close()
	options := shop.productOptions()
	options.NotFoundTTL = time.Minute
	products := orExit(tiered.NewCache(shop.instance(), options))
	last := orExit(products.Get(ctx, 1))

	// The primary has deleted the row. The table that the loader reads, like a lagging replica, still has it.
	exitOn(products.MarkDeleted(ctx, 1, last.Version))

	_, err := products.Get(ctx, 1)
	fmt.Println(err)
	// Output: tiered: not found
}

// A loader can use a replica, except just after a write.
func ExampleNeedsPrimary() {
	ctx, shop := newShop()
	defer shop.close()
	prices := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[int, int]{
		Name:     "price",
		FenceTTL: time.Minute, // longer than the replica ever lags
		Load: func(ctx context.Context, id int) (int, error) {
			fmt.Println("needs the primary:", tiered.NeedsPrimary(ctx))
			return shop.rows()[id].Cents, nil
		},
	}))

	orExit(prices.Get(ctx, 1))
	exitOn(prices.Delete(ctx, 1))
	orExit(prices.Get(ctx, 1))
	// Output:
	// needs the primary: false
	// needs the primary: true
}

// One Bump drops every page of a category, however many are cached.
func ExampleCache_Bump() {
	ctx, shop := newShop()
	defer shop.close()
	type Page struct {
		Category string
		Number   int
	}
	pages := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[Page, []int]{
		Name:       "page",
		Namespaces: func(p Page) []string { return []string{"category/" + p.Category} },
		Load:       func(context.Context, Page) ([]int, error) { return []int{1, 2, 3}, nil },
	}))
	all := []Page{{"kitchen", 1}, {"kitchen", 2}, {"garden", 1}}
	orExit(pages.GetMany(ctx, all))

	exitOn(pages.Bump(ctx, "category/kitchen"))
	for _, page := range all {
		fmt.Println(page, orExit(pages.GetEntry(ctx, page)).Source)
	}
	// Output:
	// {kitchen 1} origin
	// {kitchen 2} origin
	// {garden 1} local
}

func ExampleCache_Clear() {
	ctx, shop := newShop()
	defer shop.close()
	products := orExit(tiered.NewCache(shop.instance(), shop.productOptions()))
	orExit(products.Get(ctx, 1))

	shop.save(1, Product{"electric kettle", 4900, 2}) // by an import that does not say which rows it changed
	exitOn(products.Clear(ctx))

	fmt.Println(products.Get(ctx, 1))
	// Output: {electric kettle 4900 2} <nil>
}

// A pricing service invalidates the shop's cache, knowing only its name and its key type.
func ExampleWriter() {
	ctx, shop := newShop()
	defer shop.close()
	client := shop.instance()
	products := orExit(tiered.NewCache(client, shop.productOptions()))
	orExit(products.Get(ctx, 1))

	writer := orExit(tiered.NewWriter(shop.rdb, tiered.Options{Service: "shop", RedisTimeout: time.Minute}))
	defer writer.Close()
	theirs := orExit(tiered.NewCacheWriter(writer, tiered.CacheWriterOptions[int]{Name: "product", FenceTTL: time.Hour}))
	shop.save(1, Product{"kettle", 5900, 2})
	exitOn(theirs.Invalidate(ctx, 1, 2))

	exitOn(client.WaitConnected(ctx))
	fmt.Println(products.Get(ctx, 1))
	// Output: {kettle 5900 2} <nil>
}
