package frameworks_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v2"
	"github.com/valyala/fasthttp"

	"github.com/nearcache/nearcache/tiered"
)

// way is how a service might hand its framework's context to the cache. Keys and shops are never copied.
type way struct {
	name   string
	serve  func(*testing.T, handler) (url string)
	tenant func(context.Context) string // Options.Tenant
	loader func(context.Context) string // how the loader learns the shop
	copy   func(context.Context) context.Context

	patient bool // its context cannot end, so no caller gives up
	// These hold without LoadContext.
	foreground bool // the loader can reach the pooled context unseen, so nothing is refreshed or audited
	racy       bool // a load that outlives its request reads the pooled context
}

// call is a request for /ROUTE/KEY, whose shop is in a header.
type call struct {
	ctx        context.Context
	giveUp     func()
	route, key string
	pooled     any // what the framework reuses
}

type handler func(call) (string, error)

func value(key any) func(context.Context) string {
	return func(ctx context.Context) string { text, _ := ctx.Value(key).(string); return text }
}

func ginAsserted(ctx context.Context) string { return ctx.(*gin.Context).GetString("shop") }
func ginByKey(ctx context.Context) string {
	return ctx.Value(gin.ContextKey).(*gin.Context).GetString("shop")
}
func ginByRequest(ctx context.Context) string {
	return ctx.Value(gin.ContextRequestKey).(*http.Request).Header.Get("Shop")
}
func ginCopy(ctx context.Context) context.Context {
	return ctx.Value(gin.ContextKey).(*gin.Context).Copy()
}

func fiberAsserted(ctx context.Context) string {
	return ctx.(*fasthttp.RequestCtx).UserValue("shop").(string)
}

// fiberCopy copies the locals that loaders need.
func fiberCopy(ctx context.Context) context.Context {
	var copied fasthttp.RequestCtx
	for _, key := range []any{"shop", "schema", shopKey{}} {
		copied.SetUserValue(key, strings.Clone(value(key)(ctx)))
	}
	return context.WithoutCancel(&copied)
}

var ways = []way{
	{name: "gin/Value", serve: serveGin, copy: ginCopy, tenant: value("shop"), loader: value("shop")},
	{name: "gin/another value", serve: serveGin, copy: ginCopy, tenant: value("shop"), loader: value("schema"), racy: true},
	{name: "gin/request", serve: serveGin, copy: ginCopy, tenant: ginByRequest, loader: ginByRequest},
	{name: "gin/assertion and TenantOf", serve: serveGin, copy: ginCopy, tenant: ginAsserted, loader: tiered.TenantOf},
	{name: "gin/assertion and Value", serve: serveGin, copy: ginCopy, tenant: ginAsserted, loader: value("shop"), racy: true},
	{name: "gin/ContextKey", serve: serveGin, copy: ginCopy, tenant: ginByKey, loader: ginByKey, racy: true, foreground: true},
	{name: "gin/Value and ContextKey", serve: serveGin, copy: ginCopy, tenant: value("shop"), loader: ginByKey, racy: true},

	{name: "fiber/UserContext", serve: serveFiber(userContext), copy: fiberCopy, tenant: shopOf, loader: shopOf},
	{name: "fiber/Locals", serve: serveFiber(cancellable), copy: fiberCopy, tenant: value("shop"), loader: value("shop")},
	{name: "fiber/another local", serve: serveFiber(cancellable), copy: fiberCopy, tenant: value("shop"), loader: value("schema"), racy: true},
	{name: "fiber/assertion and TenantOf", serve: serveFiber(bare), copy: fiberCopy, tenant: fiberAsserted, loader: tiered.TenantOf, patient: true},
	{name: "fiber/assertion and Value", serve: serveFiber(bare), copy: fiberCopy, tenant: fiberAsserted, loader: value("shop"), patient: true, racy: true},
}

func serveGin(t *testing.T, handle handler) string {
	router := gin.New()
	router.ContextWithFallback = true // or a *gin.Context never ends
	router.Use(func(c *gin.Context) {
		c.Set("shop", c.GetHeader("Shop"))
		c.Set("schema", c.GetHeader("Shop"))
	})
	router.GET("/:route/:key", func(c *gin.Context) {
		ctx, cancel := context.WithCancel(c.Request.Context())
		defer cancel()
		c.Request = c.Request.WithContext(ctx)
		if answer, err := handle(call{c, cancel, c.Param("route"), c.Param("key"), c}); err != nil {
			c.String(http.StatusInternalServerError, "%v", err)
		} else {
			c.String(http.StatusOK, "%s", answer)
		}
	})
	server := httptest.NewServer(router)
	t.Cleanup(server.Close)
	return server.URL
}

func bare(c *fiber.Ctx) (context.Context, context.CancelFunc) { return c.Context(), func() {} }

// fasthttp's Done races with its own Shutdown.
func cancellable(c *fiber.Ctx) (context.Context, context.CancelFunc) {
	return context.WithCancel(context.WithoutCancel(c.Context()))
}

func userContext(c *fiber.Ctx) (context.Context, context.CancelFunc) {
	return context.WithCancel(c.UserContext())
}

func serveFiber(contextOf func(*fiber.Ctx) (context.Context, context.CancelFunc)) func(*testing.T, handler) string {
	return func(t *testing.T, handle handler) string {
		app := fiber.New(fiber.Config{DisableStartupMessage: true})
		app.Use(func(c *fiber.Ctx) error {
			c.Locals("shop", c.Get("Shop"))
			c.Locals("schema", c.Get("Shop"))
			c.SetUserContext(context.WithValue(c.UserContext(), shopKey{}, c.Get("Shop")))
			return c.Next()
		})
		app.Get("/:route/:key", func(c *fiber.Ctx) error {
			ctx, cancel := contextOf(c)
			defer cancel()
			answer, err := handle(call{ctx, cancel, c.Params("route"), c.Params("key"), c.Context()})
			if err != nil {
				return err
			}
			return c.SendString(answer)
		})
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		go func() { _ = app.Listener(listener) }()
		t.Cleanup(func() { _ = listener.Close() }) // connections end with the test's client
		return "http://" + listener.Addr().String()
	}
}

// eachWay runs test for every way, without and with LoadContext.
func eachWay(t *testing.T, test func(*testing.T, way)) {
	for _, w := range ways {
		plain, copied := w, w
		plain.copy, copied.racy, copied.foreground = nil, false, false
		t.Run(w.name, func(t *testing.T) { test(t, plain) })
		t.Run(w.name+" with LoadContext", func(t *testing.T) { test(t, copied) })
	}
}
