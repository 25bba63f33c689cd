package frameworks_test

import (
	"context"
	"errors"
	"strings"

	"github.com/gofiber/fiber/v2"
	"github.com/gofiber/fiber/v2/middleware/adaptor"

	"github.com/nearcache/nearcache/tiered"
)

func Example_fiber() {
	rdb, stop := startRedis()
	defer stop()

	client, err := tiered.New(rdb, tiered.Options{
		Service: "shop",
		Tenant:  func(ctx context.Context) string { shop, _ := ctx.Value(shopKey{}).(string); return shop },
	})
	check(err)
	defer client.Close()
	products := newProducts(client, newDatabase())

	app := fiber.New()
	app.Use("/:shop", func(c *fiber.Ctx) error { // your authentication
		c.SetUserContext(context.WithValue(c.UserContext(), shopKey{}, strings.Clone(c.Params("shop"))))
		return c.Next()
	})
	app.Get("/:shop/products/:sku", func(c *fiber.Ctx) error {
		p, err := products.Get(c.UserContext(), c.Params("sku"))
		if errors.Is(err, tiered.ErrNotFound) {
			return fiber.ErrNotFound
		} else if err != nil {
			return err
		}
		return c.JSON(p)
	})

	visit(adaptor.FiberApp(app), "/acme/products/kettle", "/zeta/products/kettle", "/zeta/products/anvil")
	// Output:
	// 200 {"Price":4900,"Version":1}
	// 200 {"Price":5200,"Version":1}
	// 404 Not Found
}
