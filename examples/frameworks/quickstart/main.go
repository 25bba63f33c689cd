// Quickstart is the example of the project's README.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/tiered"
)

// Product is a row.
type Product struct{ Price, Version int64 }

func main() {
	ctx := context.Background()
	db := map[int]Product{42: {Price: 4900, Version: 1}} // your database

	rdb := redis.NewClient(&redis.Options{Addr: cmp.Or(os.Getenv("REDIS_ADDR"), "localhost:6379")})
	client, err := tiered.New(rdb, tiered.Options{Service: "shop"})
	check(err)
	defer client.Close()

	products, err := tiered.NewCache(client, tiered.CacheOptions[int, Product]{
		Name:    "product",
		Load:    func(_ context.Context, id int) (Product, error) { return db[id], nil },
		Version: func(p Product) int64 { return p.Version },
	})
	check(err)
	fmt.Println(products.Get(ctx, 42)) // from this process, Redis or Load

	// Commit inside Update, and return the row's new version.
	check(products.Update(ctx, 42, func(context.Context) (int64, error) {
		db[42] = Product{Price: 5900, Version: 2}
		return 2, nil
	}))
	fmt.Println(products.Get(ctx, 42)) // {5900 2} <nil>
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
