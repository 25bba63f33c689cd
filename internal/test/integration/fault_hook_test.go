package integration_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// brokenHook is a go-redis hook that, while on, panics at any command for a product.
type brokenHook struct{ on atomic.Bool }

func (h *brokenHook) see(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if h.on.Load() && strings.Contains(fmt.Sprint(cmd.Args()), "shop:product:") {
			panic("a bug in the hook")
		}
	}
}

func (h *brokenHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *brokenHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { h.see(cmd); return next(ctx, cmd) }
}

func (h *brokenHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { h.see(cmds...); return next(ctx, cmds) }
}

func TestFaultPanicInAHookIsAFailureOfRedis(t *testing.T) {
	t.Parallel()
	testbed.OnEachBubbled(t, func(t *testing.T, r testbed.Redis) {
		hook := new(brokenHook)
		f := newFleet(t, r, 1)
		other, broken := f.instances[0], f.add(func(c *config) { c.Hook = hook })
		f.origin.commit(1, 4900)
		f.origin.commit(2, 100)
		f.wantAll(1, 4900)

		hook.on.Store(true)
		broken.want(2, 100, viaOrigin)
		if !broken.logs.contains("a bug in the hook") {
			t.Error("the log does not name the panic")
		}
		f.deferUpdate(broken, 1, 5900)
		broken.want(1, 5900, viaOrigin)

		hook.on.Store(false)
		f.heal()
		other.want(1, 5900)
	})
}
