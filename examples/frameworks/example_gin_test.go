package frameworks_test

import (
	"context"
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/nearcache/nearcache/tiered"
)

func Example_gin() {
	rdb, stop := startRedis()
	defer stop()
	db := newDatabase()

	client, err := tiered.New(rdb, tiered.Options{
		Service: "shop",
		Tenant:  func(ctx context.Context) string { shop, _ := ctx.Value("shop").(string); return shop },
		LoadContext: func(ctx context.Context) context.Context {
			if c, ok := ctx.Value(gin.ContextKey).(*gin.Context); ok {
				return c.Copy()
			}
			return ctx
		},
	})
	check(err)
	defer client.Close()

	products, err := tiered.NewCache(client, tiered.CacheOptions[string, Product]{
		Name:  "product",
		Scope: tiered.ScopeTenant,
		Load: func(ctx context.Context, sku string) (Product, error) {
			return db.Product(ctx, tiered.TenantOf(ctx), sku)
		},
	})
	check(err)

	router := gin.New()
	router.Use(func(c *gin.Context) { c.Set("shop", c.Param("shop")) }) // your authentication
	router.GET("/:shop/products/:sku", func(c *gin.Context) {
		switch p, err := products.Get(c, c.Param("sku")); {
		case errors.Is(err, tiered.ErrNotFound):
			c.AbortWithStatus(http.StatusNotFound)
		case err != nil:
			_ = c.AbortWithError(http.StatusServiceUnavailable, err)
		default:
			c.JSON(http.StatusOK, p)
		}
	})

	visit(router, "/acme/products/kettle", "/zeta/products/kettle", "/zeta/products/anvil")
	// Output:
	// 200 {"Price":4900,"Version":1}
	// 200 {"Price":5200,"Version":1}
	// 404
}
