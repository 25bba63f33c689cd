package integration_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// replicaHook lets a test step into the round trips to a replica that read one key. Their commands are for the beacon,
// the records, and the beacon again.
type replicaHook struct {
	key  string
	trip atomic.Pointer[func(cmds []redis.Cmder, send func())] // for the next one only
}

func (h *replicaHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (h *replicaHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h *replicaHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) (err error) {
		if len(cmds) == 3 && slices.Contains(cmds[1].Args(), any(h.key)) {
			if trip := h.trip.Swap(nil); trip != nil {
				(*trip)(cmds, func() { err = next(ctx, cmds) })
				return err
			}
		}
		return next(ctx, cmds)
	}
}

// hookedReplica is one instance whose server stands in for its own replica, which thus never lags unless the hook says so.
func hookedReplica(t *testing.T, id int) (*fleet, *replicaHook) {
	t.Parallel()
	server, hook := testbed.RunEmbedded(t), &replicaHook{key: recordKey(id)}
	return newFleet(t, server, 1, replicasFrom(t, func(testbed.ClientOptions) redis.UniversalClient {
		rdb := server.Client(testbed.ClientOptions{})
		rdb.AddHook(hook)
		return rdb
	})), hook
}

// A replica that syncs anew can go back, or catch up, between two commands of one round trip.
func TestAReplicaMustShowTheBeaconBeforeAndAfterARecord(t *testing.T) {
	f, hook := hookedReplica(t, 1)
	a := f.instances[0]
	f.origin.commit(1, 0)
	for price, stale := range []int{0, 2} {
		a.awaitReplica(1, price)
		oldRecord := f.admin.Get(a.ctx, recordKey(1)).Val()
		oldBeacon := f.admin.Get(a.ctx, f.redisKeys("shop:#beacon:*")[0]).Val()
		check(t, f.admin.MSet(a.ctx, "old record", oldRecord, "old beacon", oldBeacon).Err())
		f.update(a, 1, price+1)
		a.settle()
		a.awaitReplica(1, price+1)
		hook.trip.Store(new(func(cmds []redis.Cmder, send func()) {
			cmds[1].Args()[1], cmds[stale].Args()[1] = "old record", "old beacon"
			send()
		}))
		testbed.Eventually(t, "the replica to be asked", func() bool { a.want(1, price+1); return hook.trip.Load() == nil })
	}
}

// The read finds no deferred write, and the replica then shows a beacon whose ticket is younger than one.
func TestAReplicasReplyDoesNotOutliveAWriteDeferredDuringTheRead(t *testing.T) {
	f, hook := hookedReplica(t, 1)
	a := f.instances[0]
	f.origin.commit(1, 1)
	a.awaitReplica(1, 1)
	g := newGate(t)
	hook.trip.Store(new(func(_ []redis.Cmder, send func()) {
		_ = g.pass(a.ctx) // it fails only once the test has ended
		send()
	}))
	warm := laterErr(t, func() error { return a.cache.Warm(a.ctx, slices.Values([]int{1})) })
	g.wait()

	a.proxy.HoldRequests(testbed.Is("write"))
	f.deferUpdate(a.within(50*time.Millisecond), 1, 2)
	beacon := f.redisKeys("shop:#beacon:*")[0]
	for range 2 { // the first may have been under way
		was := f.admin.Get(a.ctx, beacon).Val()
		testbed.Eventually(t, "a beacon", func() bool { return f.admin.Get(a.ctx, beacon).Val() != was })
	}
	g.open()
	warm.must()
	a.want(1, 2)
}
