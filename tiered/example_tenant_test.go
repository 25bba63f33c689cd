package tiered_test

import (
	"context"
	"fmt"

	"github.com/nearcache/nearcache/tiered"
)

type shopTenantKey struct{}

func asShopTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, shopTenantKey{}, tenant)
}

func shopTenant(ctx context.Context) string {
	tenant, _ := ctx.Value(shopTenantKey{}).(string)
	return tenant
}

// Tenants share nothing, even under the same key.
func ExampleScope() {
	ctx, shop := newShop()
	defer shop.close()
	shop.options.Tenant = shopTenant // reads what a middleware put in the context
	invoices := orExit(tiered.NewCache(shop.instance(), tiered.CacheOptions[int, string]{
		Name:  "invoice",
		Scope: tiered.ScopeTenant,
		Load: func(ctx context.Context, id int) (string, error) {
			return fmt.Sprintf("invoice %d of %s", id, shopTenant(ctx)), nil
		},
	}))

	fmt.Println(invoices.Get(asShopTenant(ctx, "north"), 42))
	fmt.Println(invoices.Get(asShopTenant(ctx, "south"), 42))
	_, err := invoices.Get(ctx, 42)
	fmt.Println(err)
	// Output:
	// invoice 42 of north <nil>
	// invoice 42 of south <nil>
	// tiered: no tenant in context
}

func ExampleClient_DropTenant() {
	ctx, shop := newShop()
	defer shop.close()
	shop.options.Tenant = shopTenant
	client, options := shop.instance(), shop.productOptions()
	options.Scope = tiered.ScopeTenant
	products := orExit(tiered.NewCache(client, options))
	north, south := asShopTenant(ctx, "north"), asShopTenant(ctx, "south")
	orExit(products.Get(north, 1))
	orExit(products.Get(south, 1))

	exitOn(client.DropTenant(ctx, "north"))
	fmt.Println("north:", orExit(products.GetEntry(north, 1)).Source)
	fmt.Println("south:", orExit(products.GetEntry(south, 1)).Source)
	// Output:
	// north: origin
	// south: local
}
