package testbed

import (
	"context"
	"fmt"
	"net"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/piped"
)

// InBubble runs test on the fake clock of [testing/synctest], with a miniredis that its clients and their proxies reach
// through pipes. A sleep or a timeout then costs nothing, and a busy machine cannot make one late.
//
// The clock moves only while every goroutine of the test is blocked. So a test needs real time, and [RunEmbedded], if it
// keeps a goroutine spinning, opens a socket, or waits for a mutex whose holder waits for the clock. Inside, t.Run and
// t.Parallel are not allowed. A goroutine that outlives the test fails it.
func InBubble(t *testing.T, test func(*testing.T, Redis)) {
	t.Helper()
	stuck := time.AfterFunc(3*patience, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("testbed: the fake clock of %s is stuck: look for a goroutine that spins, or waits for a mutex", t.Name()))
	})
	defer stuck.Stop()
	synctest.Test(t, func(t *testing.T) {
		t.Helper()
		// The clock stops with the last cleanup, and go-redis's probe sees Close only after a sleep.
		t.Cleanup(func() { time.Sleep(patience) })
		server, err := piped.Start()
		test(t, closeLater(t, pipedRedis{server}, err))
	})
}

// OnEachBubbled is [OnEach] with miniredis run by [InBubble]. The real server stays in real time.
func OnEachBubbled(t *testing.T, test func(*testing.T, Redis)) {
	t.Helper()
	t.Run("miniredis", func(t *testing.T) { InBubble(t, test) })
	t.Run("redis", func(t *testing.T) { test(t, RunServer(t)) })
}

// pipedRedis is the Redis of InBubble. Only its own Client can reach it.
type pipedRedis struct{ *piped.Redis }

func (r pipedRedis) Addrs() []string { return []string{piped.Addr} }

func (r pipedRedis) Client(o ClientOptions) redis.UniversalClient {
	opts := piped.Options(nil)
	opts.Dialer = func(ctx context.Context, _, _ string) (net.Conn, error) {
		if o.Proxy == nil {
			return r.Connect(), nil
		}
		if err := o.Proxy.admit(ctx, piped.Addr); err != nil {
			return nil, err
		}
		near, far := piped.Pipe()
		o.Proxy.join(far, r.Connect(), piped.Addr)
		return near, nil
	}
	return o.apply(opts)
}
