package link

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// startHold holds a connection until the test ends, or a trip spoils it. The channel is closed once it is back.
func (l *Link) startHold(t *testing.T) (over <-chan struct{}) {
	l.warm(t)
	h, ended := l.single.holder, make(chan struct{})
	h.holding.Store(true)
	go func() {
		defer close(ended)
		h.lend(t.Context())
	}()
	t.Cleanup(func() { <-ended })
	testbed.Eventually(t, "a connection to be held", func() bool { return len(h.idle) == 1 })
	return ended
}

func openOn(t *testing.T, opts *redis.Options, hook redis.Hook) *Link {
	client := redis.NewClient(opts)
	t.Cleanup(func() { client.Close() })
	if hook != nil {
		client.AddHook(hook)
	}
	return linkTo(t, client, timeout)
}

func TestABusyServerHasAConnectionHeldOnlyWhileItIsBusy(t *testing.T) {
	t.Parallel()
	l, _, _ := open(t, testbed.RunServer(t))
	h := l.single.holder
	testbed.Eventually(t, "a hold", func() bool {
		for range 2 * busyTrips {
			if pipe := h.take(); pipe != nil {
				h.giveBack(pipe, true)
				return true
			}
		}
		return false
	})
	testbed.Eventually(t, "its end", func() bool { return !h.holding.Load() })
	if n := inUse(h.client); n != 0 {
		t.Errorf("%d connections are still out of the pool", n)
	}

	h.countedAt.Add(-int64(busyWithin))
	for range busyTrips {
		h.take()
	}
	if h.holding.Load() {
		t.Error("slow reads began a hold")
	}
}

func TestReadsOnAHeldConnectionLeaveThePoolsAlone(t *testing.T) {
	t.Parallel()
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		l, _, admin := open(t, r)
		admin.Set(t.Context(), "k", "v", 0)
		l.startHold(t)
		taken := func() uint32 {
			stats := l.single.node.PoolStats()
			return stats.Hits + stats.Misses + stats.PipelineStats.Hits + stats.PipelineStats.Misses
		}
		before := taken()
		for range 10 {
			if reply := l.get("k"); reply.Text != "v" {
				t.Fatalf("got %+v", reply)
			}
		}
		if n := taken() - before; n != 0 {
			t.Errorf("took %d connections from the pools", n)
		}
	})
}

func TestAHoldLeavesHalfOfThePool(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	for _, c := range []struct {
		size, active, used int
		want               bool
	}{{1, 0, 0, false}, {7, 0, 0, false}, {10, 100, 0, false}, {8, 0, 0, true}, {8, 0, 3, true}, {8, 0, 4, false}} {
		l := openOn(t, &redis.Options{Addr: server.Addr(), PoolSize: c.size, MaxActiveConns: c.active}, nil)
		for range c.used {
			conn := l.single.node.Conn()
			defer conn.Close()
			conn.Ping(t.Context())
		}
		if got := l.single.holder.poolHasPlenty(); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAHoldEndsWhenThePoolRunsOut(t *testing.T) {
	t.Parallel()
	l := openOn(t, &redis.Options{Addr: testbed.RunServer(t).Addr(), PoolSize: smallestPool, PoolTimeout: timeout}, nil)
	over := l.startHold(t)
	for range smallestPool {
		conn := l.single.node.Conn()
		defer conn.Close()
		if err := conn.Ping(t.Context()).Err(); err != nil {
			t.Fatal(err)
		}
	}
	<-over
}

func TestAReadOutlivesItsHeldConnection(t *testing.T) {
	t.Parallel()
	l, proxy, admin := open(t, testbed.RunServer(t))
	admin.Set(t.Context(), "k", "v", 0)
	over := l.startHold(t)
	proxy.Cut()
	if reply := l.get("k"); reply.Text != "v" || l.single.failures.Load() != 0 {
		t.Fatalf("got %+v, and %d failures", reply, l.single.failures.Load())
	}
	<-over
}

func TestAHeldConnectionToADemotedServerAnswersNothing(t *testing.T) {
	t.Parallel()
	pair := testbed.RunNamed(t)
	l := openWith(t, pair, testbed.ClientOptions{}, timeout)
	old, next := pair.Roles()
	old.Admin().Set(t.Context(), "k", "old", 0)
	over := l.startHold(t)
	if err := pair.Switch(t.Context()); err != nil {
		t.Fatal(err)
	}
	next.Admin().Set(t.Context(), "k", "new", 0)
	if reply := l.get("k"); reply.Text != "new" {
		t.Fatalf("got %+v", reply)
	}
	<-over
}

func TestAConnectionThatAFailoverLeftInThePoolIsNotLent(t *testing.T) {
	t.Parallel()
	pair := testbed.RunNamed(t)
	l := openWith(t, pair, testbed.ClientOptions{}, timeout)
	l.single.node.Ping(t.Context())
	if err := pair.Switch(t.Context()); err != nil {
		t.Fatal(err)
	}
	h, over := l.single.holder, new(atomic.Bool)
	var lending sync.WaitGroup
	lending.Go(func() { h.lend(t.Context()); over.Store(true) })
	t.Cleanup(lending.Wait)
	testbed.Eventually(t, "the try", func() bool { return len(h.idle) > 0 || over.Load() })
	if !over.Load() {
		t.Error("it was lent")
	}
}

// panicking is a hook that panics at pipelines, once it is armed.
type panicking struct {
	handshakes
	armed atomic.Bool
}

func (p *panicking) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if p.armed.Load() {
			panic("hook")
		}
		return next(ctx, cmds)
	}
}

func TestAHookThatPanicsEndsAHold(t *testing.T) {
	t.Parallel()
	hook := new(panicking)
	l := openOn(t, &redis.Options{Addr: testbed.RunServer(t).Addr()}, hook)
	over := l.startHold(t)
	hook.armed.Store(true)
	if reply := l.get("k"); !errors.Is(reply.Err, ErrPanic) {
		t.Fatalf("got %+v", reply)
	}
	if <-over; inUse(l.single.node) != 0 {
		t.Error("the connection is still out of the pool")
	}
}

func TestAHandshakeThatPanicsEndsAllHolds(t *testing.T) {
	t.Parallel()
	l := openOn(t, &redis.Options{Addr: testbed.RunServer(t).Addr(), OnConnect: func(context.Context, *redis.Conn) error { panic("hook") }}, nil)
	h := l.single.holder
	h.holding.Store(true)
	if h.hold(t.Context()); !h.holding.Load() {
		t.Error("another hold may begin, and lose another connection")
	}
}
