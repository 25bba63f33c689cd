package frameworks_test

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

func Example_timeKey() {
	rdb, stop := startRedis()
	defer stop()
	client, err := tiered.New(rdb, tiered.Options{Service: "shop", RedisTimeout: patience})
	check(err)
	defer client.Close()
	free := 3
	freeSeats := func(context.Context, time.Time) (int, error) { return free, nil }

	seats, err := tiered.NewCache(client, tiered.CacheOptions[time.Time, int]{
		Name: "seats",
		Key:  func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) },
		Load: freeSeats,
	})
	check(err)

	ctx, noon := context.Background(), time.Date(2030, time.May, 1, 12, 0, 0, 0, time.UTC)
	inTokyo := noon.In(time.FixedZone("JST", 9*60*60))
	for range 10 { // enough for a local copy
		must(seats.Get(ctx, inTokyo))
	}
	free = 2
	check(seats.Delete(ctx, noon))
	fmt.Println(seats.Get(ctx, inTokyo))
	// Output: 2 <nil>
}

type ShopSKU struct{ Shop, SKU string }

func newFilteredProducts(client *tiered.Client, db *database) (*tiered.Cache[ShopSKU, Product], error) {
	return tiered.NewCache(client, tiered.CacheOptions[ShopSKU, Product]{
		Name:       "product",
		Scope:      tiered.ScopeGlobal,
		Load:       func(ctx context.Context, k ShopSKU) (Product, error) { return db.Product(ctx, k.Shop, k.SKU) },
		ListKeys:   func(context.Context) iter.Seq2[ShopSKU, error] { return db.EveryShopsSKUs() },
		Namespaces: func(k ShopSKU) []string { return []string{"shop/" + k.Shop} },
	})
}

func Example_listKeysWithTenants() {
	rdb, stop := startRedis()
	defer stop()
	client, err := tiered.New(rdb, tiered.Options{Service: "shop", Tenant: shopOf})
	check(err)
	defer client.Close()
	products, ctx := must(newFilteredProducts(client, newDatabase())), inShop("acme")

	fmt.Println(products.Get(ctx, ShopSKU{shopOf(ctx), "anvil"}))
	fmt.Println(products.Get(ctx, ShopSKU{"zeta", "anvil"}))
	// Output:
	// {99000 1} <nil>
	// {0 0} tiered: not found
}
