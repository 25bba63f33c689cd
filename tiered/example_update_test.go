package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// The commit runs inside Update, so the old value goes even if this process dies right after it.
func ExampleCache_Update() {
	ctx, shop := newShop()
	defer shop.close()
	products := orExit(tiered.NewCache(shop.instance(), shop.productOptions()))
	fmt.Println(products.Get(ctx, 1))

	exitOn(products.Update(ctx, 1, func(context.Context) (version int64, err error) {
		shop.save(1, Product{"kettle", 5900, 2})
		return 2, nil
	}))
	fmt.Println(products.Get(ctx, 1))
	// Output:
	// {kettle 4900 1} <nil>
	// {kettle 5900 2} <nil>
}

// A page that is loaded straight from the database names the rows that it shows. A write to one of them drops the page.
func ExampleCacheOptions_dependsOn() {
	ctx, shop := newShop()
	defer shop.close()
	client := shop.instance()
	products := orExit(tiered.NewCache(client, shop.productOptions()))
	pages := orExit(tiered.NewCache(client, tiered.CacheOptions[string, map[int]Product]{
		Name: "page",
		Load: func(context.Context, string) (map[int]Product, error) { return shop.rows(), nil },
		DependsOn: func(_ string, page map[int]Product) []tiered.Ref {
			refs := []tiered.Ref{tiered.NamespaceRef("catalog")} // bump this after an insert
			for id := range page {
				refs = append(refs, products.Ref(id))
			}
			return refs
		},
	}))
	fmt.Println(orExit(pages.Get(ctx, "home"))[1])

	shop.save(1, Product{"kettle", 5900, 2})
	exitOn(products.Invalidate(ctx, 1, 2)) // the writer knows nothing of pages
	fmt.Println(orExit(pages.Get(ctx, "home"))[1])
	// Output:
	// {kettle 4900 1}
	// {kettle 5900 2}
}

// Modify builds on what Redis holds, so no instance's change is lost.
func ExampleCache_Modify() {
	ctx, shop := newShop()
	defer shop.close()
	options := tiered.CacheOptions[string, []string]{Name: "cart", TTL: 72 * time.Hour, Admit: tiered.AdmitNone}
	here, there := orExit(tiered.NewCache(shop.instance(), options)), orExit(tiered.NewCache(shop.instance(), options))
	add := func(item string) func([]string, bool) ([]string, error) {
		return func(cart []string, _ bool) ([]string, error) { return append(cart, item), nil }
	}

	exitOn(here.Modify(ctx, "anna", add("kettle")))
	exitOn(there.Modify(ctx, "anna", add("mug")))
	fmt.Println(here.Get(ctx, "anna"))
	// Output: [kettle mug] <nil>
}

// The second read gets the first one's error, and leaves the origin alone.
func ExampleRetryAfter() {
	ctx, shop := newShop()
	defer shop.close()
	rates := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[string, float64]{
		Name: "rate",
		Load: func(_ context.Context, currency string) (float64, error) {
			fmt.Println("asking for", currency)
			return 0, tiered.RetryAfter(errors.New("too many requests"), time.Hour)
		},
	}))

	for range 2 {
		_, err := rates.Get(ctx, "EUR")
		fmt.Println(err)
	}
	// Output:
	// asking for EUR
	// too many requests
	// too many requests
}
