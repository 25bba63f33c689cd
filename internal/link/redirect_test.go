package link

import (
	"sync/atomic"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestAnOpMarkedOnceIsNotRepeatedAfterItsSlotHasMoved(t *testing.T) {
	t.Parallel()
	const key = "count"
	ctx, cluster := t.Context(), testbed.RunCluster(t, false)
	l, proxy, admin := open(t, cluster)
	l.AwaitRouting(ctx, Write, timeout)
	slot, to := awayFrom(t, cluster, key)
	if err := cluster.MoveSlots(ctx, to, slot); err != nil {
		t.Fatal(err)
	}

	var held atomic.Bool
	hold := proxy.HoldReplies(func(c testbed.Command) bool {
		return c[0] == "eval" && admin.Get(ctx, key).Val() == "1" && !held.Swap(true)
	})
	raise := UntimedScript("raise", "return {tostring(redis.call('INCR', KEYS[1]))}")
	replies, done := make([]Reply, 1), make(chan struct{})
	go func() {
		defer close(done)
		l.Do(ctx, Write, timeout, []Op{{Verb: raise, Key: key, Once: true}}, replies)
	}()
	select {
	case <-hold.Reached:
	case <-done:
		t.Fatalf("it ended with %+v", replies[0])
	}
	proxy.Cut()
	hold.Release()
	<-done
	if runs := admin.Get(ctx, key).Val(); runs != "1" || replies[0].Err == nil {
		t.Errorf("it ran %s times, and got %+v", runs, replies[0])
	}
}

func TestAnOpMarkedOnceFollowsASlotThatIsMoving(t *testing.T) {
	t.Parallel()
	const key = "new"
	ctx, cluster := t.Context(), testbed.RunCluster(t, false)
	l, _, admin := open(t, cluster)
	l.AwaitRouting(ctx, Write, timeout)
	slot, to := awayFrom(t, cluster, key)
	if _, err := cluster.BeginMove(ctx, to, slot); err != nil {
		t.Fatal(err)
	}
	replies := make([]Reply, 1)
	l.Do(ctx, Write, timeout, []Op{{Verb: Command("set"), Key: key, Args: []string{"v", "nx"}, Once: true}}, replies)
	if got := admin.Get(ctx, key).Val(); got != "v" || replies[0].Text != "OK" {
		t.Errorf("Redis has %q, and answered %+v", got, replies[0])
	}
}

// awayFrom returns a key's slot, and a shard that does not hold it.
func awayFrom(t *testing.T, cluster *testbed.Cluster, key string) (slot, shard int) {
	slot, err := cluster.SlotOf(t.Context(), key)
	if err == nil {
		shard, err = cluster.ShardOfSlot(t.Context(), slot)
	}
	if err != nil {
		t.Fatal(err)
	}
	return slot, (shard + 1) % testbed.Shards
}
