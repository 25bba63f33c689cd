package integration_test

import (
	"context"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func runStar(t *testing.T, replicas int) *testbed.Star {
	t.Helper()
	testbed.RequireServer(t)
	star, err := testbed.StartStar(replicas)
	check(t, err)
	t.Cleanup(star.Close)
	return star
}

// withReplicas gives an instance r's replicas, through its own proxy. No key gets hot, so each read asks Redis.
func withReplicas(t *testing.T, r testbed.Replicated) tweak {
	return replicasFrom(t, r.ReplicaClient)
}

func replicasFrom(t *testing.T, connect func(testbed.ClientOptions) redis.UniversalClient) tweak {
	return func(c *config) {
		replicas := connect(c.Client)
		t.Cleanup(func() { replicas.Close() })
		c.Options.Replicas, c.Cache.Admit, c.Cache.HotReads = replicas, tiered.AdmitHot, 1<<30
	}
}

// starFleet is n instances on one server with one replica.
func starFleet(t *testing.T, n int, tweaks ...tweak) (*fleet, *testbed.Star) {
	t.Helper()
	t.Parallel()
	star := runStar(t, 1)
	return newFleet(t, star, n, append([]tweak{withReplicas(t, star)}, tweaks...)...), star
}

// byReplica reports whether a replica answered any key of a call.
func (in *instance) byReplica(call func()) bool {
	before := in.cache.Stats().ReplicaHits
	call()
	return in.cache.Stats().ReplicaHits > before
}

// awaitReplica reads a key, always at this price, until a replica answers.
func (in *instance) awaitReplica(id, price int) {
	in.t.Helper()
	testbed.Eventually(in.t, "a replica to answer", func() bool { return in.byReplica(func() { in.want(id, price) }) })
}

func (in *instance) replicasInUse() (n int) {
	for _, replica := range in.client.Stats().Replicas {
		if replica.InUse {
			n++
		}
	}
	return n
}

// wantPast reads a key until the primary has been sent two more beacons, so also with the newest ticket in force.
func (in *instance) wantPast(id, price int) {
	in.t.Helper()
	var beacons atomic.Int32
	defer in.proxy.Watch(func(c testbed.Command) {
		if testbed.Is("beacon")(c) {
			beacons.Add(1)
		}
	})()
	testbed.Eventually(in.t, "beacons", func() bool {
		enough := beacons.Load() >= 2
		for range 10 {
			in.want(id, price)
		}
		return enough
	})
}

// wantShare runs reads with a write in each thousand, and holds the primary to 40% of the hits.
func wantShare(t *testing.T, f *fleet, keys int) {
	t.Helper()
	a, b := f.pair()
	hits := func() (all, replicas uint64) {
		sa, sb := a.cache.Stats(), b.cache.Stats()
		return sa.RedisHits + sb.RedisHits, sa.ReplicaHits + sb.ReplicaHits
	}
	for _, id := range f.origin.seed(keys, 1) {
		f.update(a, id, 1)
		a.get(id)
	}
	allBefore, replicasBefore := hits()
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, uint64(keys-1))
	for i := range 4000 {
		in, id := f.instances[i%2], int(zipf.Uint64())
		if i%1000 == 500 {
			f.update(in, id, i)
			in.want(id, i)
		}
		in.get(id)
	}
	all, replicas := hits()
	all, replicas = all-allBefore, replicas-replicasBefore
	if t.Logf("%d keys: replicas answered %d of %d hits", keys, replicas, all); all < 3900 || all-replicas > all*4/10 {
		t.Error("want at least 60%")
	}
}

func TestReplicasTakeMostHits(t *testing.T) {
	t.Parallel()
	testbed.RequireServer(t)
	for name, start := range map[string]func(*testing.T) (r testbed.Replicated, known int){
		"one server": func(t *testing.T) (testbed.Replicated, int) { return runStar(t, 2), 2 },
		"sentinel": func(t *testing.T) (testbed.Replicated, int) {
			group, err := testbed.StartSentinelWith(1)
			check(t, err)
			t.Cleanup(group.Close)
			return group, 1
		},
		"cluster": func(t *testing.T) (testbed.Replicated, int) {
			cluster := testbed.RunCluster(t, true)
			check(t, cluster.AddReaders(t.Context()))
			return cluster, 2 * testbed.Shards
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, known := start(t)
			f := newFleet(t, r, 2, withReplicas(t, r), maxStaleness(0))
			for _, in := range f.instances {
				testbed.Eventually(t, "every replica to be in use", func() bool { return in.replicasInUse() == known })
			}
			wantShare(t, f, 100)
			wantShare(t, f, 1) // every write voids every ticket
			if known == 1 {
				return
			}
			for _, replica := range f.instances[0].client.Stats().Replicas {
				var asked atomic.Bool
				stop := f.instances[0].proxy.Watch(func(c testbed.Command) {
					if slices.ContainsFunc(c, func(word string) bool { return strings.HasPrefix(word, "shop:product:") }) {
						asked.Store(true)
					}
				}, replica.Addr)
				testbed.Eventually(t, "reads to reach "+replica.Addr, func() bool { f.instances[0].get(rand.IntN(100)); return asked.Load() })
				stop()
			}
		})
	}
}

func TestReplicaClientsOfOneShard(t *testing.T) {
	t.Parallel()
	testbed.RequireServer(t)
	group := testbed.RunSentinel(t)
	var sentinels []string
	for _, s := range group.Sentinels {
		sentinels = append(sentinels, s.Addr())
	}
	for i, connect := range []func(testbed.ClientOptions) redis.UniversalClient{
		group.Servers[1].Client,
		func(testbed.ClientOptions) redis.UniversalClient {
			return redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: testbed.MasterName, SentinelAddrs: sentinels, ReplicaOnly: true})
		},
	} {
		f := newFleet(t, group, 1, replicasFrom(t, connect), maxStaleness(0), redisTimeout(0))
		f.origin.commit(i, 10)
		f.instances[0].awaitReplica(i, 10)
	}
}

// The replica stays in use, with the old value, so only the ticket keeps that from being served.
func TestLaggingReplicaHidesNoWrite(t *testing.T) {
	f, star := starFleet(t, 2, inGroups)
	a, b := f.pair()
	const untouched = 500
	f.origin.commit(untouched, 7)
	for id, w := range allWrites {
		f.origin.commit(id, 1)
		for _, in := range f.instances {
			in.awaitReplica(untouched, 7)
			in.awaitReplica(id, 1)
		}
		heal := holdReplication(t, star.Replicas[0])
		check(t, w.write(a, f.origin.commit(id, 2)))
		a.wantPast(id, 2)
		b.settle()
		b.wantPast(id, 2)
		if id < len(keyWrites) && !b.byReplica(func() { b.want(untouched, 7) }) {
			t.Errorf("%s: the replica no longer answers for other keys", w.name)
		}
		heal()
		b.awaitReplica(id, 2)
	}
}

// holdReplication is Lag, with no second to wait when it ends.
func holdReplication(t *testing.T, replica *testbed.Server) (heal func()) {
	t.Helper()
	admin, ctx := replica.Admin(), t.Context()
	info := admin.InfoMap(ctx, "replication")
	check(t, info.Err())
	check(t, replica.Lag(ctx))
	return func() {
		check(t, replica.EndLag(ctx))
		check(t, admin.Do(ctx, "replicaof", "no", "one").Err())
		check(t, admin.Do(ctx, "replicaof", info.Item("Replication", "master_host"), info.Item("Replication", "master_port")).Err())
	}
}

func TestReplicaServesADeafInstanceOnlyWithinMaxStaleness(t *testing.T) {
	f, star := starFleet(t, 2, maxStaleness(shortBound))
	a, b := f.pair()
	f.origin.commit(1, 1)
	b.awaitReplica(1, 1)
	// Without heartbeats the bus drops nothing either, so the ticket stays valid, and only grows old.
	b.proxy.Deafen()
	b.proxy.HoldRequests(testbed.Is("getex"))
	check(t, star.Replicas[0].Lag(t.Context()))
	f.update(a, 1, 2)
	outlast(shortBound)
	b.want(1, 2)
}

func TestCopyOfAReplicasReplyHasTheBeaconsTicket(t *testing.T) {
	f, star := starFleet(t, 2, maxStaleness(2*time.Second))
	a, b := f.pair()
	f.origin.seed(2, 1)
	a.want(1, 1)
	b.awaitReplica(0, 1)
	b.awaitReplica(1, 1)
	b.proxy.Deafen()
	b.proxy.HoldRequests(testbed.Is("getex"))
	check(t, star.Replicas[0].Lag(t.Context()))
	f.update(a, 1, 2)
	written := time.Now()
	time.Sleep(500 * time.Millisecond) // a copy under the read's own ticket would outlive the bound by this much
	check(t, b.cache.Warm(b.ctx, slices.Values([]int{1})))
	outlast(2*time.Second - time.Since(written))
	b.want(1, 2)
}

func TestOnlyThePrimaryAnswers(t *testing.T) {
	f, star := starFleet(t, 1)
	a, strict := f.instances[0], f.add(admit(tiered.AdmitNone))
	f.origin.seed(3, 1)
	for id := range 3 {
		a.awaitReplica(id, 1)
	}
	testbed.Eventually(t, "the replica to be in use", func() bool { return strict.replicasInUse() == 1 })
	strict.wantPast(0, 1)
	equal(t, "replica hits under AdmitNone", strict.cache.Stats().ReplicaHits, 0)

	check(t, star.Replicas[0].Lag(t.Context()))
	a.proxy.Deafen()
	row := f.update(strict, 1, 2)
	strict.want(1, 2)
	a.want(1, 1) // as the promise allows, and so the replica is in play
	loads := f.origin.loads()
	got, err := a.cache.GetAtLeast(a.ctx, 1, row.Version)
	check(t, err)
	equal(t, "GetAtLeast", got, row)

	f.origin.commit(9, 9)
	strict.want(9, 9)
	a.want(9, 9, viaRedis) // which the replica lacks
	equal(t, "loads", f.origin.loads(), loads+1)

	a.client.SetMode(tiered.ModeNoLocal)
	a.wantPast(1, 2)
	if a.byReplica(func() { a.want(2, 1) }) {
		t.Error("a replica answered under ModeNoLocal")
	}
}

func TestReplicaHidesNoHeldOrDeferredWrite(t *testing.T) {
	f, _ := starFleet(t, 1)
	a := f.instances[0]
	f.origin.seed(2, 1)
	a.awaitReplica(0, 1)
	a.awaitReplica(1, 1)

	inTx := *a
	var tx *tiered.Tx
	inTx.ctx, tx = a.client.Begin(a.ctx)
	f.update(&inTx, 0, 2)
	inTx.want(0, 2, viaOrigin)
	check(t, tx.Commit(a.ctx))
	a.want(0, 2)

	hold := a.proxy.HoldRequests(testbed.Is("write"))
	f.deferUpdate(a.within(50*time.Millisecond), 1, 2)
	a.wantPast(1, 2)
	hold.Release()
	a.awaitReplica(1, 2)
}

func TestReplicasOnCluster(t *testing.T) {
	t.Parallel()
	cluster, ctx := testbed.RunCluster(t, true), t.Context()
	check(t, cluster.AwaitListed(ctx))
	f := newFleet(t, cluster, 1, redisTimeout(2*time.Second), replicasFrom(t, func(o testbed.ClientOptions) redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), RouteRandomly: true, Dialer: o.Proxy.Dial})
	}))
	a := f.instances[0]
	ids := f.origin.seed(20, 1)
	for _, id := range ids {
		a.awaitReplica(id, 1)
	}
	before := a.cache.Stats().ReplicaHits
	_, err := a.cache.GetMany(ctx, ids)
	check(t, err)
	equal(t, "replica hits of a batch", a.cache.Stats().ReplicaHits-before, 20)
	home, err := cluster.ShardOf(ctx, recordKey(1))
	check(t, err)
	replica, other := cluster.Servers[testbed.Shards+home], (home+1)%testbed.Shards

	// A Clear that another shard holds up replaces this shard's tokens after a beacon, and voids no ticket then.
	healHome, healOther := a.proxy.Refuse(cluster.Servers[home].Addr()), a.proxy.Refuse(cluster.Servers[other].Addr())
	hold := a.proxy.HoldRequests(func(c testbed.Command) bool { return testbed.Is("token")(c) && slices.Contains(c, "bump") })
	f.origin.commit(1, 2)
	wantErr(t, a.cache.Clear(a.within(50*time.Millisecond).ctx), tiered.ErrDeferred)
	healHome()
	beacon := func() string {
		keys := cluster.Servers[home].Admin().Keys(ctx, "shop:#beacon:*").Val()
		return cluster.Servers[home].Admin().Get(ctx, keys[0]).Val()
	}
	for range 2 {
		was := beacon()
		testbed.Eventually(t, "a beacon", func() bool { return beacon() != was })
	}
	check(t, replica.CatchUp(ctx, cluster.Servers[home]))
	equal(t, "replicas in use", a.replicasInUse(), testbed.Shards)
	check(t, replica.Lag(ctx))
	hold.Release()
	testbed.Eventually(t, "the shard to be trusted again", func() bool { return !a.inspect(1).Deferred })
	a.want(1, 2)
	healOther()
	check(t, replica.EndLag(ctx))
	f.heal()
	a.awaitReplica(1, 2)

	// The old shard's replica keeps a record whose slot has moved.
	check(t, replica.Lag(ctx))
	slot, err := cluster.SlotOf(ctx, recordKey(1))
	check(t, err)
	move, err := cluster.BeginMove(ctx, other, slot)
	check(t, err)
	check(t, move.MoveKeys(ctx))
	f.update(a, 1, 3)
	a.wantPast(1, 3)
	check(t, move.Finish(ctx))
	f.update(a, 1, 4)
	a.awaitReplica(1, 4)

	check(t, cluster.Failover(ctx, other))
	f.update(a, 1, 5)
	a.awaitReplica(1, 5)
}

func TestReplicaOfADeposedPrimary(t *testing.T) {
	t.Parallel()
	star := runStar(t, 2)
	heir, left := star.Replicas[0], star.Replicas[1]
	pair := &testbed.Named{Servers: []*testbed.Server{star.Server, heir}}
	f := newFleet(t, pair, 1, replicasFrom(t, left.Client), maxStaleness(0))
	a := f.instances[0]
	f.origin.commit(1, 1)
	a.awaitReplica(1, 1)
	check(t, heir.CatchUp(t.Context(), star.Server))
	check(t, pair.Failover(t.Context()))
	a.proxy.Cut(star.Addr())
	f.heal()
	f.update(a, 1, 2)
	testbed.Eventually(t, "the replica to go out of use", func() bool { a.want(1, 2); return a.replicasInUse() == 0 })
}

func TestAilingReplicaCostsOnlySpeed(t *testing.T) {
	t.Parallel()
	for name, ail := range map[string]func(*testing.T, *testbed.Server) (heal func()){
		"lags": holdReplication,
		"stalls": func(t *testing.T, s *testbed.Server) func() {
			check(t, s.Pause())
			return func() { check(t, s.Resume()) }
		},
		"dies, and syncs anew": func(t *testing.T, s *testbed.Server) func() {
			s.Kill()
			return func() { check(t, s.DropSnapshot()); check(t, s.Restart()) }
		},
		"refuses reads": func(t *testing.T, s *testbed.Server) func() {
			check(t, s.Admin().ConfigSet(t.Context(), "replica-serve-stale-data", "no").Err())
			return holdReplication(t, s)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, star := starFleet(t, 1, maxStaleness(0), redisTimeout(2*time.Second))
			a, replica := f.instances[0], star.Replicas[0]
			f.origin.commit(1, 1)
			a.awaitReplica(1, 1)
			heal := ail(t, replica)
			a.within(time.Second*3/2).want(1, 1, viaRedis) // sooner than RedisTimeout
			testbed.Eventually(t, "the replica to go out of use", func() bool { a.want(1, 1, viaRedis); return a.replicasInUse() == 0 })

			var asked atomic.Int32
			stop := a.proxy.Watch(func(c testbed.Command) {
				if slices.Contains(c, recordKey(1)) {
					asked.Add(1)
				}
			}, replica.Addr())
			for range 50 {
				a.want(1, 1, viaRedis)
			}
			stop()
			equal(t, "reads that waited for it", asked.Load(), 0)
			heal()
			a.awaitReplica(1, 1)
			equal(t, "loads", f.origin.loads(), 1)
			equal(t, "Redis errors", a.cache.Stats().RedisErrors, 0)
		})
	}
}

func TestClientThatPicksAtEachDialLeavesALaggingReplica(t *testing.T) {
	t.Parallel()
	star := runStar(t, 2)
	pair := &testbed.Named{Servers: []*testbed.Server{star.Replicas[1], star.Replicas[0]}}
	f := newFleet(t, star, 1, withReplicas(t, pair), maxStaleness(shortBound))
	a := f.instances[0]
	f.origin.commit(1, 1)
	a.awaitReplica(1, 1)
	check(t, star.Replicas[0].Lag(t.Context()))
	testbed.Eventually(t, "the replica to go out of use", func() bool { a.want(1, 1); return a.replicasInUse() == 0 })
	check(t, star.Replicas[0].Admin().Do(t.Context(), "replicaof", "no", "one").Err())
	check(t, pair.Failover(t.Context())) // moves the name, and no connection
	a.awaitReplica(1, 1)
}

func TestReplicasOfAnotherRedis(t *testing.T) {
	t.Parallel()
	elsewhere := newFleet(t, testbed.RunEmbedded(t), 1)
	elsewhere.origin.commit(1, 666)
	elsewhere.instances[0].want(1, 666)

	f := newFleet(t, testbed.RunEmbedded(t), 1, replicasFrom(t, elsewhere.redis.Client))
	a := f.instances[0]
	f.origin.commit(1, 1)
	testbed.Eventually(t, "a warning", func() bool { a.want(1, 1); return a.logs.contains("follows another primary") })
	equal(t, "replica hits", a.cache.Stats().ReplicaHits, 0)
}

func TestReplicasBehindOneAddressAreNotUsed(t *testing.T) {
	t.Parallel()
	testbed.RequireServer(t)
	server, err := testbed.StartOneAddress()
	check(t, err)
	t.Cleanup(server.Close)
	f := newFleet(t, server, 1, replicasFrom(t, server.Client))
	a := f.instances[0]
	f.origin.commit(1, 1)
	testbed.Eventually(t, "a warning", func() bool { a.want(1, 1); return a.logs.contains("Options.Replicas is not used") })
	equal(t, "replica hits", a.cache.Stats().ReplicaHits, 0)
}

func TestReplicaReadsAreBatched(t *testing.T) {
	f, star := starFleet(t, 1)
	a := f.instances[0]
	for _, id := range f.origin.seed(4, 1) {
		a.awaitReplica(id, 1)
	}
	const readers = 300
	var trips, begun atomic.Int32
	a.proxy.Watch(func(c testbed.Command) {
		if testbed.Is("mget")(c) && !strings.Contains(c[1], "#beacon") {
			trips.Add(1)
			if len(c) > 6 { // the command, four records and a token
				t.Errorf("a key is read twice: %v", c)
			}
		}
	}, star.Replicas[0].Addr())
	a.client.Observe(tiered.Hooks{Start: func(ctx context.Context, _ tiered.Operation) (context.Context, func(error)) {
		begun.Add(1)
		return ctx, func(error) {}
	}})
	hold, before := a.proxy.HoldReplies(testbed.Is("mget")), a.cache.Stats().ReplicaHits
	var reading sync.WaitGroup
	for i := range readers {
		reading.Go(func() { _, _ = a.cache.Get(a.ctx, i%4) })
	}
	testbed.Eventually(t, "every read to begin", func() bool { return begun.Load() == readers })
	hold.Release()
	reading.Wait()
	equal(t, "replica hits", a.cache.Stats().ReplicaHits-before, readers)
	if trips.Load() > readers/10 {
		t.Errorf("%d reads took %d round trips", readers, trips.Load())
	}
}

func TestReplicasUnderTheirACL(t *testing.T) {
	t.Parallel()
	testbed.RequireServer(t)
	lines := func(page string) (orders [][]any) {
		text, err := os.ReadFile("../../../docs/" + page)
		check(t, err)
		for _, line := range regexp.MustCompile(`(?m)^ACL SETUSER .*`).FindAllString(string(text), -1) {
			var order []any
			for word := range strings.FieldsSeq(line) {
				order = append(order, word)
			}
			orders = append(orders, order)
		}
		return orders
	}
	cache := lines("operating/servers.md")
	reader := slices.DeleteFunc(lines("operating/servers.md"), func(order []any) bool { return order[2] != "shop-replicas" })
	equal(t, "lines for replicas", len(reader), 2)
	try := func(t *testing.T, r testbed.Replicated, servers []*testbed.Server, orders ...[]any) {
		for _, s := range servers {
			for _, order := range orders {
				check(t, s.Admin().Do(t.Context(), order...).Err())
			}
		}
		f := newFleet(t, r, 1, func(c *config) { c.Client.Username, c.Client.Password = "shop", "secret" },
			replicasFrom(t, func(o testbed.ClientOptions) redis.UniversalClient {
				o.Username = "shop-replicas"
				return r.ReplicaClient(o)
			}))
		f.origin.commit(1, 1)
		f.instances[0].awaitReplica(1, 1)
	}
	t.Run("one server", func(t *testing.T) {
		star := runStar(t, 1)
		try(t, star, append(star.Replicas, star.Server), cache[0], reader[0])
	})
	t.Run("cluster", func(t *testing.T) {
		cluster := testbed.RunCluster(t, true)
		try(t, cluster, cluster.Servers, slices.Concat(cache, reader)...)
	})
}

func TestBadReplicaClientsAreRefused(t *testing.T) {
	t.Parallel()
	addr := testbed.RunEmbedded(t).Addrs()[0]
	closing := func(rdb redis.UniversalClient) redis.UniversalClient {
		t.Cleanup(func() { rdb.Close() })
		return rdb
	}
	plain := closing(redis.NewClient(&redis.Options{Addr: addr}))
	cluster := closing(redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}}))
	readOnly := closing(redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}, ReadOnly: true}))
	type wrapped struct{ redis.UniversalClient }
	for _, c := range []struct {
		primary, replicas redis.UniversalClient
		want              string
	}{
		{plain, (*redis.Client)(nil), "nil"},
		{plain, (*redis.Ring)(nil), "nil"},
		{cluster, (*redis.ClusterClient)(nil), "nil"},
		{plain, wrapped{plain}, "wrapped"},
		{plain, plain, "own client"},
		{plain, closing(redis.NewClient(&redis.Options{Addr: addr, DB: 2})), "database 2"},
		{plain, closing(redis.NewClient(&redis.Options{Addr: addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{}})), "client-side caching"},
		{plain, readOnly, "is a Cluster client"},
		{cluster, plain, "is not a Cluster client"},
		{cluster, cluster, "ReadOnly"},
	} {
		wantErrNaming(t, errOf(tiered.New(c.primary, tiered.Options{Service: "shop", Replicas: c.replicas})), "Options.Replicas", c.want)
	}
}
