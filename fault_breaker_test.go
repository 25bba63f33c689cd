package nearcache_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestFaultOpensTheBreakerUntilAProbeSucceeds(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testbed.Proxy, ...string) func(){
		"refused": (*testbed.Proxy).Refuse, "silent": (*testbed.Proxy).Blackhole,
	} {
		t.Run(name, func(t *testing.T) {
			f := faultEmbedded(t, 1)
			in := f.add(redisTimeout(50*time.Millisecond), admit(tiered.AdmitNone))
			f.origin.commit(1, 4900)
			f.instances[0].want(1, 4900)

			heal := fault(in.proxy)
			testbed.Eventually(t, "the breaker to open", func() bool {
				in.want(1, 4900, tiered.SourceOrigin)
				return len(in.faultOpen()) == 1
			})
			testbed.Eventually(t, "the log to say so", func() bool { return in.logs.contains("Redis does not answer") })

			heal()
			testbed.Eventually(t, "the breaker to close with no read to help", func() bool { return in.logs.contains("Redis answers again") })
			testbed.Eventually(t, "Redis to be read", func() bool { return in.get(1).Source == tiered.SourceRedis })
		})
	}
}

// With the fixture's RedisTimeout, these reads would outlast the test if they waited for Redis.
func TestFaultOpenBreakerSkipsRedisAndAdmitsEveryKey(t *testing.T) {
	f := faultEmbedded(t, 1, admit(tiered.AdmitHot))
	in, ids := f.instances[0], f.origin.seed(200, 4900)
	heal := in.proxy.Refuse()
	in.faultTrip(0)
	in.proxy.Blackhole()
	heal()
	var reads atomic.Int64
	in.proxy.Watch(func(c testbed.Command) {
		if testbed.Is("mget", "lease", "fill")(c) {
			reads.Add(1)
		}
	})
	for _, id := range ids {
		in.want(id, 4900, tiered.SourceOrigin)
		in.want(id, 4900, tiered.SourceLocal)
	}
	f.faultRecover()
	equal(t, "commands sent for reads", reads.Load(), 0)
}

func TestFaultShortDeadlinesLeaveTheBreakerClosed(t *testing.T) {
	f := faultEmbedded(t, 1, admit(tiered.AdmitNone))
	in := f.instances[0]
	f.origin.commit(1, 4900)
	in.want(1, 4900)

	hold := in.proxy.HoldRequests(testbed.Is("mget"))
	for range 10 {
		_, _ = in.cache.Get(in.faultHurried(10*time.Millisecond).ctx, 1) // on a busy machine, the load may be late too
	}
	// Redis gets half of a deadline, and the loader the rest.
	in.faultHurried(3*time.Second).want(1, 4900, tiered.SourceOrigin)
	equal(t, "open breakers", len(in.faultOpen()), 0)
	hold.Release()
	in.want(1, 4900, tiered.SourceRedis)
	equal(t, "whether a breaker ever opened", in.logs.contains("Redis does not answer"), false)
}

func TestFaultCutOffInstanceKeepsTheBound(t *testing.T) {
	f := faultEmbedded(t, 2, maxStaleness(faultBound), redisTimeout(time.Second))
	a, b := f.pair()
	f.origin.commit(1, 0)
	b.want(1, 0)
	b.proxy.Blackhole()
	// The first round ends a copy that the bus vouched for, and the others one that was loaded without Redis.
	for price := 1; price <= 3; price++ {
		f.update(a, 1, price)
		time.Sleep(faultBound)
		b.want(1, price, tiered.SourceOrigin)
		b.faultTrip(2)
		b.want(1, price)
	}
	equal(t, "vouching", b.client.Stats().Vouching, false)
}

func TestFaultValueLoadedWithoutRedisIsNeverFilled(t *testing.T) {
	f := faultEmbedded(t, 2)
	a, b := f.pair()
	f.origin.commit(1, 4900)
	b.proxy.Refuse()
	gate := f.origin.gateNext()
	late := b.getLater(1)
	gate.wait()

	f.origin.commit(1, 5900)
	check(t, a.cache.Delete(a.ctx, 1))
	f.faultRecover()
	gate.open()
	equal(t, "the price that the early read got", late.must().Value.Price, 4900)
	b.want(1, 5900, tiered.SourceOrigin)
	a.want(1, 5900, tiered.SourceRedis)
}

// faultShards sorts ids 0 to n-1 by their shard, and says which shard holds the bus.
func faultShards(t *testing.T, cluster *testbed.Cluster, n int) (ids [testbed.Shards][]int, bus int) {
	for id := range n {
		shard, err := cluster.ShardOf(t.Context(), faultKey(id))
		check(t, err)
		ids[shard] = append(ids[shard], id)
	}
	bus, err := cluster.ShardOf(t.Context(), faultBusKey)
	check(t, err)
	return ids, bus
}

func TestFaultDeadShardCostsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	f := newFleet(t, cluster, 2, faultGrouped)
	a, b := f.pair()
	all := f.origin.seed(60, 4900)
	ids, bus := faultShards(t, cluster, len(all))
	dead := (bus + 1) % testbed.Shards
	lost, addr := ids[dead], cluster.Servers[dead].Addr()
	_, err := a.cache.GetMany(a.ctx, all)
	check(t, err)

	for _, in := range f.instances {
		in.proxy.Refuse(addr)
		in.faultTrip(lost[0])
	}
	loads := f.origin.loads()
	rows, err := b.cache.GetMany(b.ctx, all)
	check(t, err)
	equal(t, "rows", len(rows), len(all))
	if calls := f.origin.calls()[loads:]; len(calls) != 1 || !slices.Equal(calls[0].ids, lost) {
		t.Fatalf("loaded %v, want only the dead shard's %v", calls, lost)
	}
	if open := b.faultOpen(); !slices.Equal(open, []string{addr}) {
		t.Fatalf("the breakers of %v are open, want that of %s", open, addr)
	}

	// A write that waits for the dead shard holds up no other, whether sent at once or from the outbox.
	f.faultDefer(a, lost[0], 5900)
	for _, id := range []int{ids[bus][0], ids[(bus+2)%testbed.Shards][0]} {
		f.update(a, id, 5900)
		f.settle()
		a.want(id, 5900, tiered.SourceOrigin)
		b.want(id, 5900, tiered.SourceRedis)
	}
	heal := a.proxy.Refuse()
	f.faultDefer(a, ids[bus][1], 5900)
	heal()
	testbed.Eventually(t, "the live shard's write to be heard", func() bool { return b.get(ids[bus][1]).Value.Price == 5900 })

	f.faultRecover()
	b.want(lost[0], 5900, tiered.SourceOrigin)
	f.faultExercise(lost[0])
}

func TestFaultDeadBusShardDefersWritesAndKeepsTheBound(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	f := newFleet(t, cluster, 2, maxStaleness(faultBound))
	a, b := f.pair()
	ids, bus := faultShards(t, cluster, len(f.origin.seed(20, 4900)))
	id := ids[(bus+1)%testbed.Shards][0]
	b.want(id, 4900)

	a.proxy.Refuse(cluster.Servers[bus].Addr())
	b.proxy.Refuse(cluster.Servers[bus].Addr())
	f.faultDefer(a, id, 5900)
	a.want(id, 5900, tiered.SourceOrigin)
	time.Sleep(faultBound)
	b.want(id, 5900, tiered.SourceRedis)
	f.faultRecover()
}

func TestFaultBumpWaitsForEveryShard(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	f := newFleet(t, cluster, 2, faultGrouped)
	a, b := f.pair()
	all := f.origin.seed(20, 4900)
	_, bus := faultShards(t, cluster, 0)
	_, err := b.cache.GetMany(b.ctx, all)
	check(t, err)

	a.proxy.Refuse(cluster.Servers[(bus+1)%testbed.Shards].Addr())
	f.origin.seed(len(all), 5900)
	wantErr(t, a.cache.Bump(a.ctx, "all"), tiered.ErrDeferred)
	for _, id := range all {
		a.want(id, 5900)
		b.get(id) // may keep an old value again, from the shard that a cannot reach
	}
	f.faultRecover()
	for _, id := range all {
		b.want(id, 5900)
	}
}
