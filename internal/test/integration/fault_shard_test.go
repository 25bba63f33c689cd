package integration_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// idsByShard sorts ids 0 to n-1 by their shard, and says which shard holds the bus.
func idsByShard(t *testing.T, cluster *testbed.Cluster, n int) (ids [testbed.Shards][]int, bus int) {
	for id := range n {
		shard, err := cluster.ShardOf(t.Context(), recordKey(id))
		check(t, err)
		ids[shard] = append(ids[shard], id)
	}
	bus, err := cluster.ShardOf(t.Context(), busKey)
	check(t, err)
	return ids, bus
}

func TestFaultDeadShardCostsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	f := newFleet(t, cluster, 2, inGroups)
	a, b := f.pair()
	all := f.origin.seed(60, 4900)
	ids, bus := idsByShard(t, cluster, len(all))
	dead := (bus + 1) % testbed.Shards
	lost, addr := ids[dead], cluster.Servers[dead].Addr()
	_, err := a.cache.GetMany(a.ctx, all)
	check(t, err)

	for _, in := range f.instances {
		in.proxy.Refuse(addr)
		in.tripBreaker(lost[0])
	}
	loads := f.origin.loads()
	rows, err := b.cache.GetMany(b.ctx, all)
	check(t, err)
	equal(t, "rows", len(rows), len(all))
	if calls := f.origin.calls()[loads:]; len(calls) != 1 || !slices.Equal(calls[0].ids, lost) {
		t.Fatalf("loaded %v, want only the dead shard's %v", calls, lost)
	}
	if open := b.openBreakers(); !slices.Equal(open, []string{addr}) {
		t.Fatalf("the breakers of %v are open, want that of %s", open, addr)
	}

	// A write that waits for the dead shard holds up no other, whether sent at once or from the outbox.
	f.deferUpdate(a, lost[0], 5900)
	for _, id := range []int{ids[bus][0], ids[(bus+2)%testbed.Shards][0]} {
		f.update(a, id, 5900)
		f.settle()
		a.want(id, 5900, viaOrigin)
		b.want(id, 5900, viaRedis)
	}
	heal := a.proxy.Refuse()
	f.deferUpdate(a, ids[bus][1], 5900)
	heal()
	testbed.Eventually(t, "the live shard's write to be heard", func() bool { return b.get(ids[bus][1]).Value.Price == 5900 })

	f.heal()
	b.want(lost[0], 5900, viaOrigin)
	f.wantHealthy(lost[0])
}

func TestFaultDeadBusShardDefersWritesAndKeepsTheBound(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	f := newFleet(t, cluster, 2, maxStaleness(shortBound))
	a, b := f.pair()
	ids, bus := idsByShard(t, cluster, len(f.origin.seed(20, 4900)))
	id := ids[(bus+1)%testbed.Shards][0]
	b.want(id, 4900)

	a.proxy.Refuse(cluster.Servers[bus].Addr())
	b.proxy.Refuse(cluster.Servers[bus].Addr())
	f.deferUpdate(a, id, 5900)
	a.want(id, 5900, viaOrigin)
	time.Sleep(shortBound)
	b.want(id, 5900, viaRedis)
	f.heal()
}

func TestFaultBumpWaitsForEveryShard(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	f := newFleet(t, cluster, 2, inGroups)
	a, b := f.pair()
	all := f.origin.seed(20, 4900)
	_, bus := idsByShard(t, cluster, 0)
	_, err := b.cache.GetMany(b.ctx, all)
	check(t, err)

	a.proxy.Refuse(cluster.Servers[(bus+1)%testbed.Shards].Addr())
	f.origin.seed(len(all), 5900)
	wantErr(t, a.cache.Bump(a.ctx, "all"), tiered.ErrDeferred)
	for _, id := range all {
		a.want(id, 5900)
		b.get(id) // may keep an old value again, from the shard that a cannot reach
	}
	f.heal()
	for _, id := range all {
		b.want(id, 5900)
	}
}

// wantCached has in read ids at price, and then find them in Redis.
func (in *instance) wantCached(ids []int, price int) {
	in.t.Helper()
	for _, id := range ids {
		in.want(id, price)
		in.want(id, price, viaRedis)
	}
}

func TestFaultDeferredBumpCostsOnlyTheDeadShardsKeys(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	f := newFleet(t, cluster, 2, inGroups, admit(tiered.AdmitNone))
	a, b := f.pair()
	all := f.origin.seed(30, 4900)
	ids, bus := idsByShard(t, cluster, len(all))
	dead, flaky := (bus+1)%testbed.Shards, (bus+2)%testbed.Shards
	b.wantCached(all, 4900)
	bump := func(price int) {
		f.origin.seed(len(all), price)
		wantErr(t, a.cache.Bump(a.ctx, "all"), tiered.ErrDeferred)
	}

	a.proxy.Refuse(cluster.Servers[dead].Addr())
	bump(5900)
	a.wantCached(slices.Concat(ids[bus], ids[flaky]), 5900)
	a.want(ids[dead][0], 5900, viaOrigin)

	// What the first bump reached says nothing of the second, which one more shard misses.
	heal := a.proxy.Refuse(cluster.Servers[flaky].Addr())
	bump(6900)
	a.wantCached(ids[bus], 6900)
	heal()
	a.want(ids[flaky][0], 6900)
	testbed.Eventually(t, "the retry to reach the shard that is back", func() bool {
		return a.get(ids[flaky][0]).Source == viaRedis
	})
	a.wantCached(ids[flaky], 6900)
	b.wantCached(ids[flaky], 6900)
	equal(t, "writes in the outbox", a.client.Stats().Outbox, 1)

	f.heal()
	b.wantCached(all, 6900)
}

func TestFaultDeferredBumpDropsWhatWasBuiltOnOldValues(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	f := newFleet(t, cluster, 2, inGroups, admit(tiered.AdmitNone))
	a, b := f.pair()
	ids, bus := idsByShard(t, cluster, len(f.origin.seed(20, 4900)))
	dead := (bus + 1) % testbed.Shards
	part, whole := ids[dead][0], ids[bus][0]
	b.want(part, 4900)

	a.proxy.Refuse(cluster.Servers[dead].Addr())
	f.origin.seed(20, 5900)
	wantErr(t, a.cache.Bump(a.ctx, "all"), tiered.ErrDeferred)
	built, err := b.cache.GetOrLoad(b.ctx, whole, func(ctx context.Context, _ int) (product, error) { return b.cache.Get(ctx, part) })
	check(t, err)
	equal(t, "the price from the shard that the bump has not reached", built.Price, 4900)

	f.heal()
	a.want(whole, 5900)
}

func TestFaultDeferredBumpIsPublishedWhileAShardIsDead(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	f := newFleet(t, cluster, 2, inGroups)
	a, b := f.pair()
	ids, bus := idsByShard(t, cluster, len(f.origin.seed(20, 4900)))
	dead, id := (bus+1)%testbed.Shards, ids[bus][0]
	b.want(id, 4900)
	a.proxy.Refuse(cluster.Servers[dead].Addr())
	a.tripBreaker(ids[dead][0])

	publish := a.proxy.HoldRequests(testbed.Is("publish"))
	f.origin.commit(id, 5900)
	bump := laterErr(t, func() error { return a.cache.Bump(a.ctx, "all") })
	await(t, "the publish", publish.Reached)
	heal := a.proxy.Refuse(cluster.Servers[bus].Addr())
	_, err := bump.result()
	wantErr(t, err, tiered.ErrDeferred)
	b.want(id, 4900, viaLocal)

	publish.Release()
	heal()
	testbed.Eventually(t, "the bump to be heard", func() bool { return b.get(id).Value.Price == 5900 })
	f.heal()
}
