package integration_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// tombstoned counts the records that exist among ids.
func tombstoned(t *testing.T, server *redis.Client, ids []int) (n int) {
	t.Helper()
	replies, err := server.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
		for _, id := range ids {
			pipe.Exists(t.Context(), recordKey(id))
		}
		return nil
	})
	check(t, err)
	for _, reply := range replies {
		n += int(reply.(*redis.IntCmd).Val())
	}
	return n
}

// It is more than the outbox ever holds, so the caller has to send some itself.
func TestLargeWriteOutlivesItsDeadline(t *testing.T) {
	t.Parallel()
	const n = 2*outboxEntries + 20_000
	f := newFleet(t, testbed.RunServer(t), 2)
	a, b := f.pair()
	sample := []int{0, outboxEntries + 5000, n - 1}
	for _, id := range sample {
		f.share(id, 4900)
		f.origin.commit(id, 5900)
	}
	if err := a.cache.DeleteMany(a.within(shortDeadline).ctx, idsFrom(0, n)); a.logs.contains("the outbox is full") {
		t.Fatal(err)
	}
	if depth := a.client.Stats().Outbox; depth > 2*outboxEntries+outboxMarks {
		t.Errorf("the outbox holds %d", depth)
	}
	for _, id := range sample {
		a.want(id, 5900)
	}
	for depth := n; depth > 0; { // each step has the test's patience
		testbed.Eventually(t, "the outbox to shrink", func() bool { return a.client.Stats().Outbox <= max(depth-50_000, 0) })
		depth -= 50_000
	}
	f.heal()
	equal(t, "tombstones", len(f.redisKeys("shop:product:*")), n)
	for _, id := range sample {
		b.want(id, 5900)
	}
}

// With a RedisTimeout that outlasts the test, anything that waits for the bus's shard never ends.
func TestSilentBusHoldsUpNoTombstone(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	byShard, bus := idsByShard(t, cluster, 10_000)
	live := (bus + 1) % testbed.Shards
	ids, admin, silent := byShard[live][:3000], cluster.Servers[live].Admin(), cluster.Servers[bus].Addr()
	concurrently := func(writers int, write func(id int) error) (wait func()) {
		var all sync.WaitGroup
		for first := range writers {
			all.Go(func() {
				for i := first; i < len(ids); i += writers {
					if err := write(ids[i]); err != nil && !errors.Is(err, tiered.ErrDeferred) {
						t.Error(err)
					}
				}
			})
		}
		return all.Wait
	}
	run := func(name string, write func(in *instance) (wait func()), tweaks ...tweak) {
		t.Run(name, func(t *testing.T) {
			check(t, admin.FlushAll(t.Context()).Err())
			f := newFleet(t, cluster, 1, tweaks...)
			in := f.instances[0]
			wait := write(in)
			testbed.Eventually(t, "the tombstones", func() bool { return tombstoned(t, admin, ids) == len(ids) })
			f.heal()
			wait()
		})
	}
	run("one call", func(in *instance) func() {
		in.proxy.Blackhole(silent)
		call := laterErr(t, func() error { return in.cache.DeleteMany(in.ctx, ids) })
		return func() { call.must() }
	})
	run("deferred", func(in *instance) func() {
		in.proxy.Blackhole(silent)
		heal := in.proxy.Refuse(cluster.Servers[live].Addr())
		hurried := in.within(shortDeadline)
		wantErr(t, in.cache.DeleteMany(hurried.ctx, append(byShard[bus][:300:300], ids...)), tiered.ErrDeferred)
		heal()
		return func() {}
	})
	// Each writer waits for the bus once. Waiting at every write would take five minutes.
	run("many goroutines", func(in *instance) func() {
		in.proxy.Blackhole(silent)
		return concurrently(20, func(id int) error { return in.cache.Delete(in.ctx, id) })
	}, redisTimeout(200*time.Millisecond))
}
