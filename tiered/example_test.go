package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/tiered"
)

// Read through the cache, and invalidate after each commit.
func Example() {
	ctx := context.Background()
	server, err := miniredis.Run() // stands in for Redis
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()

	client, err := tiered.New(rdb, tiered.Options{Service: "shop", RedisTimeout: 10 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	type Product struct{ Cents, Version int64 }
	table := map[int]Product{42: {Cents: 4900, Version: 1}}
	products, err := tiered.NewCache(client, tiered.CacheOptions[int, Product]{
		Name:    "product",
		Version: func(p Product) int64 { return p.Version },
		Load: func(_ context.Context, id int) (Product, error) {
			fmt.Println("loading", id)
			if p, ok := table[id]; ok {
				return p, nil
			}
			return Product{}, tiered.ErrNotFound
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(products.Get(ctx, 42))
	fmt.Println(products.Get(ctx, 42))

	table[42] = Product{Cents: 5900, Version: 2}
	if err := products.Invalidate(ctx, 42, 2); err != nil {
		log.Fatal(err)
	}
	fmt.Println(products.Get(ctx, 42))
	fmt.Println(products.Get(ctx, 7))
	// Output:
	// loading 42
	// {4900 1} <nil>
	// {4900 1} <nil>
	// loading 42
	// {5900 2} <nil>
	// loading 7
	// {0 0} tiered: not found
}

func ExampleCache_GetOrLoad() {
	ctx, shop := newShop()
	defer shop.close()
	greetings := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[string, string]{Name: "greeting"}))

	_, err := greetings.Get(ctx, "fr") // this cache has no loader of its own
	fmt.Println(err)
	fmt.Println(greetings.GetOrLoad(ctx, "fr", func(context.Context, string) (string, error) { return "bonjour", nil }))
	fmt.Println(greetings.Get(ctx, "fr"))
	// Output:
	// tiered: cache miss
	// bonjour <nil>
	// bonjour <nil>
}

// By default a key earns a local copy with its first read.
func ExampleCache_GetEntry() {
	ctx, shop := newShop()
	defer shop.close()

	for range 2 { // instances
		products := orExit(tiered.NewCache(shop.instance(), shop.productOptions()))
		fmt.Println(orExit(products.GetEntry(ctx, 1)).Source)
		fmt.Println(orExit(products.GetEntry(ctx, 1)).Source)
	}
	// Output:
	// origin
	// local
	// redis
	// local
}

// A user who has just saved version 2 sees it, whichever instance serves the next request.
func ExampleCache_GetAtLeast() {
	ctx, shop := newShop()
	defer shop.close()
	products := orExit(tiered.NewCache(shop.instance(), shop.productOptions()))
	orExit(products.Get(ctx, 1))

	shop.save(1, Product{"kettle", 5900, 2}) // and no invalidation has arrived yet
	fmt.Println(products.Get(ctx, 1))
	fmt.Println(products.GetAtLeast(ctx, 1, 2))

	_, err := products.GetAtLeast(ctx, 1, 3)
	fmt.Println(errors.Is(err, tiered.ErrBehind))
	// Output:
	// {kettle 4900 1} <nil>
	// {kettle 5900 2} <nil>
	// true
}

func ExampleCache_GetMany() {
	ctx, shop := newShop()
	defer shop.close()
	products := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[int, Product]{
		Name: "product",
		LoadMany: func(ctx context.Context, ids []int) (map[int]Product, error) {
			fmt.Println("loading", slices.Sorted(slices.Values(ids)))
			return shop.loadMany(ctx, ids)
		},
	}))

	orExit(products.Get(ctx, 1))
	fmt.Println(products.GetMany(ctx, []int{1, 2, 2, 404}))
	// Output:
	// loading [1]
	// loading [2 404]
	// map[1:{kettle 4900 1} 2:{teapot 2500 1}] <nil>
}

func ExampleCache_Warm() {
	ctx, shop := newShop()
	defer shop.close()
	products := orExit(tiered.NewCache(shop.instance(), shop.productOptions()))

	bestSellers := []int{1, 2}
	exitOn(products.Warm(ctx, slices.Values(bestSellers)))
	fmt.Println(orExit(products.GetEntry(ctx, 2)).Source)
	// Output: local
}

func ExampleCache_HotKeys() {
	ctx, shop := newShop()
	defer shop.close()
	products := orExit(tiered.NewCache(shop.instance(), shop.productOptions()))

	for id, reads := range map[int]int{1: 10, 2: 50, 3: 1} {
		for range reads {
			orExit(products.Get(ctx, id))
		}
	}
	for _, hot := range products.HotKeys(2) {
		fmt.Println(hot.Key)
	}
	// Output:
	// 2
	// 1
}

// In an incident, take a tier out of use without a deploy.
func ExampleClient_SetMode() {
	ctx, shop := newShop()
	defer shop.close()
	client := shop.instance()
	products := orExit(tiered.NewCache(client, shop.productOptions()))
	exitOn(products.Warm(ctx, slices.Values([]int{1})))

	for _, mode := range []tiered.Mode{tiered.ModeNormal, tiered.ModeNoLocal, tiered.ModeBypass} {
		client.SetMode(mode)
		fmt.Println(mode, orExit(products.GetEntry(ctx, 1)).Source)
	}
	// Output:
	// normal local
	// no-local redis
	// bypass origin
}
