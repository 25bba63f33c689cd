package integration_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// trapHook is a go-redis hook that, while armed, panics at one command, or at "dial".
type trapHook struct {
	at     string
	armed  atomic.Bool
	sprung atomic.Int64
}

func (h *trapHook) see(name string) {
	if name == h.at && h.armed.Load() {
		h.sprung.Add(1)
		panic("a bug in the hook")
	}
}

func (h *trapHook) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		h.see("dial")
		return next(ctx, network, addr)
	}
}

func (h *trapHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { h.see(cmd.Name()); return next(ctx, cmd) }
}

func (h *trapHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			h.see(cmd.Name())
		}
		return next(ctx, cmds)
	}
}

func TestFaultPanicInAHookDoesNotStopTheBus(t *testing.T) {
	t.Parallel()
	for _, at := range []string{"dial", "hello"} {
		t.Run(at, func(t *testing.T) {
			t.Parallel()
			server := testbed.RunServer(t)
			f, hook := newFleet(t, server, 1, inGroups), &trapHook{at: at}
			in := f.add(func(c *config) { c.Hook = hook })

			// The first panic comes as go-redis reconnects, and the others as the bus subscribes afresh.
			hook.armed.Store(true)
			in.proxy.CutSubscriptions()
			testbed.Eventually(t, "three panics", func() bool { return hook.sprung.Load() >= 3 })
			testbed.Eventually(t, "the log to name them", func() bool { return in.logs.contains("a bug in the hook") })
			hook.armed.Store(false)
			testbed.Eventually(t, "a new subscription", func() bool { return subscribers(t, server) == 2 })
			f.wantHealthy(1)
		})
	}
}

func TestFaultPanicsInHandshakesDoNotDrainThePool(t *testing.T) {
	t.Parallel()
	f, hook := newFleet(t, testbed.RunServer(t), 1, inGroups), &trapHook{at: "hello"}
	in := f.add(func(c *config) { c.Hook = hook })
	hook.armed.Store(true)
	in.proxy.Cut()
	slots := int64(in.rdb.(*redis.Client).Options().PoolSize + redis.DefaultPipelinePoolSize)
	testbed.Eventually(t, "more panics than the pools have slots", func() bool {
		_ = in.cache.Delete(in.ctx, 1) // deferred
		return hook.sprung.Load() > 2*slots
	})
	hook.armed.Store(false)
	f.heal()
	f.wantHealthy(1)
}

// nodeHooked is a Cluster whose clients give each node a hook.
type nodeHooked struct {
	*testbed.Cluster
	hook redis.Hook
}

func (c nodeHooked) Client(o testbed.ClientOptions) redis.UniversalClient {
	rdb := c.Cluster.Client(o).(*redis.ClusterClient)
	rdb.OnNewNode(func(node *redis.Client) { node.AddHook(c.hook) })
	return rdb
}

func TestFaultPanicInAClusterNodesHook(t *testing.T) {
	t.Parallel()
	cluster, ctx := testbed.RunCluster(t, false), t.Context()
	t.Run("for the slot map", func(t *testing.T) {
		hook := &trapHook{at: "cluster"}
		hook.armed.Store(true)
		in := newFleet(t, nodeHooked{cluster, hook}, 0).start(redisTimeout(50 * time.Millisecond))
		testbed.Eventually(t, "the log to name the panic", func() bool { return in.logs.contains("a bug in the hook") })
	})
	t.Run("in a redirect", func(t *testing.T) {
		hook := &trapHook{at: "get"} // only a redirected read is a GET
		f := newFleet(t, nodeHooked{cluster, hook}, 1, admit(tiered.AdmitNone))
		in := f.instances[0]
		f.origin.commit(1, 4900)
		in.want(1, 4900)
		slot, err := cluster.SlotOf(ctx, recordKey(1))
		check(t, err)
		shard, err := cluster.ShardOfSlot(ctx, slot)
		check(t, err)
		move, err := cluster.BeginMove(ctx, (shard+1)%testbed.Shards, slot)
		check(t, err)
		check(t, move.MoveKeys(ctx))

		hook.armed.Store(true)
		in.want(1, 4900, viaOrigin)
		equal(t, "whether the log names the panic", in.logs.contains("a bug in the hook"), true)
		hook.armed.Store(false)
		in.want(1, 4900, viaRedis)
	})
}
