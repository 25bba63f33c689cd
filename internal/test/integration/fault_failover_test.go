package integration_test

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// bothProtocols puts the first instance on RESP2 and the second on RESP3.
func bothProtocols(c *config) { c.Client.Protocol = 2 + c.Index%2 }

func TestFaultProtocolsMixInOneFleet(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		for range 2 {
			f.wantHealthy(1)
			slices.Reverse(f.instances)
		}
	}, inGroups, bothProtocols)
}

func TestFaultUnsafeClientsAreRefused(t *testing.T) {
	t.Parallel()
	addrs := testbed.RunEmbedded(t).Addrs()
	caching := &redis.ClientSideCacheConfig{}
	for _, c := range []struct {
		rdb redis.UniversalClient
		why string
	}{
		{redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, ReadOnly: true}), "reads replicas"},
		{redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, RouteRandomly: true}), "reads replicas"},
		{redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, RouteByLatency: true}), "reads replicas"},
		{redis.NewFailoverClusterClient(&redis.FailoverOptions{SentinelAddrs: addrs, RouteRandomly: true}), "reads replicas"},
		{redis.NewFailoverClusterClient(&redis.FailoverOptions{SentinelAddrs: addrs, ReplicaOnly: true}), "reads replicas"},
		{redis.NewFailoverClusterClient(&redis.FailoverOptions{SentinelAddrs: addrs}), "poses as a Cluster"},
		{redis.NewClient(&redis.Options{Addr: addrs[0], ClientSideCacheConfig: caching}), "client-side caching"},
		{redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, ClientSideCacheConfig: caching}), "client-side caching"},
		{redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"one": addrs[0]}}), "Ring"},
	} {
		_, err := tiered.New(c.rdb, tiered.Options{Service: "shop"})
		_, writerErr := tiered.NewWriter(c.rdb, tiered.Options{Service: "shop"})
		for _, err := range []error{err, writerErr} {
			if err == nil || !strings.Contains(err.Error(), c.why) {
				t.Errorf("%T: got %v, want an error that says %q", c.rdb, err, c.why)
			}
		}
		check(t, c.rdb.Close())
	}
}

// New cannot tell that a client points at a replica, as one with ReplicaOnly does.
func TestFaultReplicaIsNeverRead(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	f := newFleet(t, server, 1, admit(tiered.AdmitNone), maxStaleness(shortBound))
	f.origin.commit(1, 4900)
	f.instances[0].want(1, 4900)

	// Its primary wants a password that it lacks, so it keeps the data that it has.
	_, port, _ := strings.Cut(testbed.RunServer(t).Addr(), ":")
	check(t, server.Admin().ConfigSet(t.Context(), "masterauth", "wrong").Err())
	check(t, server.Admin().Do(t.Context(), "replicaof", "127.0.0.1", port).Err())
	f.origin.commit(1, 5900)
	equal(t, "records on the replica", f.admin.Exists(t.Context(), recordKey(1)).Val(), 1)

	newcomer := f.start()
	for range 3 {
		newcomer.want(1, 5900, viaOrigin)
	}
	testbed.Eventually(t, "the heartbeat to find the demotion", func() bool { return f.instances[0].logs.contains("READONLY") })
	f.instances[0].want(1, 5900, viaOrigin)
	f.deferUpdate(newcomer, 1, 6900)

	check(t, server.Admin().Do(t.Context(), "replicaof", "no", "one").Err())
	f.heal()
	f.instances[0].want(1, 6900)
}

// throughDeath kills the primary of a key, and writes and reads it until a replica has taken over by itself.
func (f *fleet) throughDeath(primary *testbed.Server, id int) {
	f.t.Helper()
	a, b := f.pair()
	primary.Kill()
	price := 0
	testbed.Eventually(f.t, "a write to be confirmed", func() bool {
		price++
		err := a.cache.Invalidate(a.ctx, id, f.origin.commit(id, price).Version)
		if err != nil && !errors.Is(err, tiered.ErrDeferred) {
			f.t.Fatal(err)
		}
		a.want(id, price)
		b.get(id)
		return err == nil
	})
	f.afterFailover(id, price)
}

// afterFailover wants the bound kept for a write that has just been confirmed, and then full health.
func (f *fleet) afterFailover(id, price int) {
	f.t.Helper()
	a, b := f.pair()
	time.Sleep(shortBound)
	b.want(id, price)
	f.wantMessages(a, b)
	f.heal()
	testbed.Eventually(f.t, "both to read the new primary", func() bool {
		return !slices.ContainsFunc(f.instances, func(in *instance) bool {
			_, err := in.client.Inspect(in.ctx, "product", "", strconv.Itoa(id))
			return err != nil
		})
	})
	f.wantHealthy(id)
}

func TestFaultSentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel, ctx := testbed.RunSentinel(t), t.Context()
	f := newFleet(t, sentinel, 2, inGroups, bothProtocols, maxStaleness(shortBound), primaryLoaders)
	a, _ := f.pair()
	f.wantHealthy(1)

	// The old primary lives on, so subscriptions to it look healthy and hear nothing.
	check(t, sentinel.Failover(ctx))
	primary, _, err := sentinel.Roles(ctx)
	check(t, err)
	for _, in := range f.instances {
		testbed.Eventually(t, "go-redis to hear of the failover", func() bool {
			return "127.0.0.1:"+in.rdb.ConfigGet(ctx, "port").Val()["port"] == primary.Addr()
		})
	}
	f.update(a, 1, 5900)
	f.afterFailover(1, 5900)

	check(t, sentinel.Settle(ctx))
	f.throughDeath(primary, 1)
}

func TestFaultClusterFailover(t *testing.T) {
	t.Parallel()
	cluster, ctx := testbed.RunCluster(t, true), t.Context()
	f := newFleet(t, cluster, 2, inGroups, bothProtocols, maxStaleness(shortBound), primaryLoaders)
	a, _ := f.pair()
	ids, bus := idsByShard(t, cluster, 20)
	id := ids[bus][0]
	f.wantHealthy(id)

	// In good order: the instances learn of it only from MOVED.
	check(t, cluster.Failover(ctx, bus))
	check(t, cluster.Settle(ctx))
	f.update(a, id, 5900)
	f.afterFailover(id, 5900)

	check(t, cluster.Settle(ctx))
	primary, _, err := cluster.Roles(ctx, bus)
	check(t, err)
	f.throughDeath(primary, id)
}

// The slots of a record, of its tokens, of the witnesses and of the bus all move, under the documented ACL.
func TestFaultReshardingIsInvisible(t *testing.T) {
	t.Parallel()
	cluster, ctx := testbed.RunCluster(t, false), t.Context()
	for _, server := range cluster.Servers {
		setUser(t, server, documentedRules(t, 0)+" "+documentedRules(t, 1))
	}
	f := newFleet(t, cluster, 2, inGroups, asUser)
	a, b := f.pair()
	f.origin.commit(1, 4900)
	a.want(1, 4900)
	targets := map[int]int{}
	for shard, server := range cluster.Servers {
		for _, key := range server.Admin().Keys(ctx, "*").Val() {
			slot, err := cluster.SlotOf(ctx, key)
			check(t, err)
			targets[slot] = (shard + 1) % testbed.Shards
		}
	}
	var moves []*testbed.Migration
	for slot, shard := range targets {
		move, err := cluster.BeginMove(ctx, shard, slot)
		check(t, err)
		moves = append(moves, move)
	}
	equal(t, "slots on the move, with the list of caches and each shard's witnesses", len(moves), 4+testbed.Shards)

	f.wantHealthy(1)
	for _, move := range moves {
		check(t, move.MoveKeys(ctx))
	}
	f.wantHealthy(1)
	for _, move := range moves {
		check(t, move.Finish(ctx))
	}
	// Until both have the new slot map, they may check the record against different copies of a token.
	for price := range 3 {
		f.update(a, 1, price)
		f.settle()
		b.want(1, price)
	}
	equal(t, "Redis errors", a.cache.Stats().RedisErrors+b.cache.Stats().RedisErrors, 0)
	f.wantNothingDenied(cluster.Servers...)
}
