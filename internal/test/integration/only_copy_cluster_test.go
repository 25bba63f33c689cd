package integration_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// On Cluster a token has copies on every shard, and a value is stamped with one of them.

// scattered is enough products for each shard to have some.
const scattered = 24

func onlyCopyOnCluster(t *testing.T) (*testbed.Cluster, *fleet) {
	t.Helper()
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	return cluster, newFleet(t, cluster, 2, onlyCopy, maxStaleness(shortBound))
}

func (in *instance) setScattered() {
	in.t.Helper()
	for id := range scattered {
		check(in.t, in.cache.Set(in.ctx, id, product{ID: id, Price: 100, Version: 1}))
	}
}

func (in *instance) wantScattered() {
	in.t.Helper()
	for id := range scattered {
		in.want(id, 100)
	}
}

func (in *instance) awaitRepeats() {
	in.t.Helper()
	testbed.Eventually(in.t, "the repeats to end", func() bool {
		stats := in.client.Stats()
		return stats.RepairedWrites > 0 && stats.Outbox == 0
	})
}

func evictWitnesses(t *testing.T, server *testbed.Server) {
	t.Helper()
	for _, key := range server.Admin().Keys(t.Context(), "shop:#witness:*").Val() {
		check(t, server.Admin().Del(t.Context(), key).Err())
	}
}

func gatherScattered(t *testing.T, cluster *testbed.Cluster, toShard int) {
	t.Helper()
	var slots []int
	for id := range scattered {
		slot, err := cluster.SlotOf(t.Context(), recordKey(id))
		check(t, err)
		slots = append(slots, slot)
	}
	check(t, cluster.MoveSlots(t.Context(), toShard, slots...))
}

func TestReshardingKeepsTheOnlyCopy(t *testing.T) {
	cluster, f := onlyCopyOnCluster(t)
	a, b := f.pair()
	a.setScattered()
	gatherScattered(t, cluster, 0)
	fresh := f.add()
	for _, in := range []*instance{fresh, b} {
		in.wantScattered()
	}

	// A Clear that has reached only the records' new shard already binds its own instance.
	heal := fresh.proxy.Refuse(cluster.Addrs()[1:]...)
	wantErr(t, fresh.cache.Clear(fresh.ctx), tiered.ErrDeferred)
	for id := range scattered {
		wantErr(t, errOf(fresh.cache.Get(fresh.ctx, id)), tiered.ErrMiss)
	}
	heal()
	testbed.Eventually(t, "the outbox to empty", func() bool { return fresh.client.Stats().Outbox == 0 })
	for id := range scattered {
		b.wantMiss(id)
	}
}

// Two Clears cross, so each is the last on some shards. Neither has been lost.
func TestRepeatOfCrossedClearsSparesLaterSets(t *testing.T) {
	cluster, f := onlyCopyOnCluster(t)
	a, b := f.pair()
	a.warmScripts()
	tokens := cluster.Servers[2].Admin().Keys(t.Context(), "shop:#cache:product:*").Val()
	slow := a.proxy.HoldRequests(func(c testbed.Command) bool {
		return slices.ContainsFunc(c, func(word string) bool { return slices.Contains(tokens, word) })
	})
	ids := func() (ids string) {
		for _, server := range cluster.Servers[:2] {
			ids += server.Admin().Get(t.Context(), slices.Min(server.Admin().Keys(t.Context(), "shop:#cache:product:*").Val())).Val() + " "
		}
		return ids
	}
	before := strings.Fields(ids())
	crossed := laterErr(t, func() error { return a.cache.Clear(a.ctx) })
	testbed.Eventually(t, "the Clear to reach the other shards", func() bool {
		now := ids()
		return !strings.Contains(now, before[0]) && !strings.Contains(now, before[1])
	})
	check(t, b.cache.Clear(b.ctx))
	slow.Release()
	crossed.must()

	b.setScattered()
	evictWitnesses(t, cluster.Servers[0])
	a.awaitRepeats()
	b.wantScattered()
}

// The repeat reaches the shards one by one, and finds that none needs it.
func TestPiecemealRepeatOfAClearSparesLaterSets(t *testing.T) {
	cluster, f := onlyCopyOnCluster(t)
	a, b := f.pair()
	check(t, a.cache.Clear(a.ctx))
	b.setScattered()

	heal := a.proxy.Refuse(cluster.Addrs()[2])
	repeat := a.proxy.HoldReplies(testbed.Is("token"))
	evictWitnesses(t, cluster.Servers[0])
	await(t, "the repeat", repeat.Reached)
	repeat.Release()
	testbed.Eventually(t, "the repeat to fail on one shard", func() bool { return a.logs.contains("still unconfirmed") })
	heal()
	a.awaitRepeats()
	b.wantScattered()
}

// Beside a cache with key copies a bump runs twice. A repeat that only makes the tokens that a shard has lost need not.
func TestRepeatOfABumpAfterAFlushSparesOtherShards(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	all := func(int) []string { return []string{"all"} }
	f := newFleet(t, cluster, 1, onlyCopy, maxStaleness(shortBound), func(c *config) { c.Cache.Namespaces = all })
	a := f.instances[0]
	newCache(a, tiered.CacheOptions[int, int]{Name: "copied", Copies: 2, Namespaces: all})
	a.settle()
	check(t, a.cache.Bump(a.ctx, "all"))
	a.setScattered()

	check(t, cluster.Servers[0].Admin().FlushAll(t.Context()).Err())
	a.awaitRepeats()
	for id := range scattered {
		shard, err := cluster.ShardOf(t.Context(), recordKey(id))
		check(t, err)
		if shard != 0 {
			a.want(id, 100)
		}
	}
}
