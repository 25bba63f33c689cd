package integration_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// lossy is a Redis whose replica can fall behind, and then take over from a primary that dies.
type lossy struct {
	testbed.Redis
	t        *testing.T
	roles    func() (primary, replica *testbed.Server, err error)
	failover func() error
}

func namedPair(t *testing.T) *lossy {
	named := testbed.RunNamed(t)
	return &lossy{named, t, func() (*testbed.Server, *testbed.Server, error) {
		primary, replica := named.Roles()
		return primary, replica, nil
	}, func() error { return named.Failover(t.Context()) }}
}

var lossyKinds = map[string]func(*testing.T) *lossy{
	"one name": namedPair,
	"sentinel": func(t *testing.T) *lossy {
		s := testbed.RunSentinel(t)
		return &lossy{s, t, func() (*testbed.Server, *testbed.Server, error) { return s.Roles(t.Context()) }, func() error { return s.Failover(t.Context()) }}
	},
	"cluster": func(t *testing.T) *lossy {
		c := testbed.RunCluster(t, true)
		return &lossy{c, t, func() (*testbed.Server, *testbed.Server, error) { return c.Roles(t.Context(), 0) }, func() error { return c.Failover(t.Context(), 0) }}
	},
}

// undo has Redis confirm what during writes, and then lose it.
func (l *lossy) undo(during func()) {
	l.t.Helper()
	primary, replica, err := l.roles()
	check(l.t, err)
	check(l.t, replica.CatchUp(l.t.Context(), primary))
	check(l.t, replica.Lag(l.t.Context()))
	during()
	primary.Kill()
	check(l.t, l.failover())
}

// cacheAll leaves rows 0 to n-1 in Redis, at a price of 1.
func (f *fleet) cacheAll(n int) []int {
	ids := f.origin.seed(n, 1)
	_, err := f.instances[0].cache.GetMany(f.t.Context(), ids)
	check(f.t, err)
	f.awaitHeld(ids, true)
	return ids
}

// held reports whether Redis holds a valid value for a key, and whether it answered.
func (in *instance) held(id int) (held, ok bool) {
	info, err := in.client.Inspect(in.ctx, "product", "", strings.TrimPrefix(recordKey(id), "shop:product:"))
	return info.Redis != nil, err == nil
}

// awaitHeld waits until Redis holds all of ids, or none. It reads nothing, so it cannot mend them itself.
func (f *fleet) awaitHeld(ids []int, want bool) {
	f.t.Helper()
	for _, id := range ids {
		testbed.Eventually(f.t, "Redis to hold, or to drop, "+recordKey(id), func() bool {
			held, ok := f.instances[0].held(id)
			return ok && held == want
		})
	}
}

func (f *fleet) awaitPrice(ids []int, price int) {
	f.t.Helper()
	for _, in := range f.instances {
		for _, id := range ids {
			testbed.Eventually(f.t, "the new price of "+recordKey(id), func() bool { return in.get(id).Value.Price == price })
		}
	}
}

func isHeartbeat(c testbed.Command) bool {
	return c[0] == "evalsha" && c.Script() == "pulse" || c[0] == "getex" && strings.Contains(c[1], "#pulse")
}

// heartbeats waits until an instance has had the answer to a heartbeat that began after the call, on a lone server.
func (in *instance) heartbeats() {
	in.t.Helper()
	var n atomic.Int32
	defer in.proxy.Watch(func(c testbed.Command) {
		if isHeartbeat(c) {
			n.Add(1)
		}
	})()
	testbed.Eventually(in.t, "heartbeats", func() bool { return n.Load() >= 3 && in.client.Stats().Outbox == 0 })
}

func (f *fleet) wantNoClear() {
	f.t.Helper()
	for _, in := range f.instances {
		equal(f.t, "clears", in.client.Stats().Restores, 0)
	}
}

func TestRepairAfterAFailover(t *testing.T) {
	t.Parallel()
	for name, start := range lossyKinds {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			f := newFleet(t, r, 2, maxStaleness(shortBound), func(c *config) {
				c.Cache.Namespaces = func(id int) []string { return []string{[]string{"bumped", "other"}[min(id/20, 1)]} }
			})
			a, _ := f.pair()
			quiet := handleOn(f.outsider(tiered.Options{}), tiered.CacheWriterOptions[int]{Name: "product"})
			ids := f.cacheAll(300)
			bumped, invalidated, set, outside, removed, written := ids[:20], ids[20:40], ids[40:60], ids[60:80], ids[80:100], ids[:80]
			f.awaitPrice(ids[:100], 1)

			r.undo(func() {
				for _, id := range bumped {
					f.origin.commit(id, 2)
				}
				check(t, a.cache.Bump(a.ctx, "bumped"))
				for i := range 20 {
					f.update(a, invalidated[i], 2)
					check(t, a.cache.Set(a.ctx, set[i], f.origin.commit(set[i], 2)))
					check(t, a.cache.MarkDeleted(a.ctx, removed[i], f.origin.remove(removed[i])))
					f.origin.commit(outside[i], 2)
				}
				check(t, quiet.DeleteMany(a.ctx, outside)) // and then it goes quiet
			})

			f.add()
			f.awaitPrice(written, 2)
			for i := range 20 {
				testbed.Eventually(t, "the floors", func() bool {
					info, err := a.client.Inspect(a.ctx, "product", "", strings.TrimPrefix(recordKey(removed[i]), "shop:product:"))
					return err == nil && info.Deleted && a.inspect(invalidated[i]).Floor == 2 && a.inspect(set[i]).Floor == 2
				})
			}
			f.awaitHeld(ids[100:], true)
			f.wantNoClear()
			if stats := a.client.Stats(); stats.RepairedWrites == 0 || stats.RepairedWrites > 2*61 || !a.logs.contains("repeating them") {
				t.Errorf("the repair of at most 61 writes is not counted, or not logged: %+v", stats)
			}
		})
	}
}

// Neither heartbeats nor later writes may carry the witness over the gap, and a repeat may not cost more than it must.
func TestRepairCostsOnlyTheKeysInDoubt(t *testing.T) {
	t.Parallel()
	r := namedPair(t)
	f := newFleet(t, r, 2, noLoader, unversioned, admit(tiered.AdmitNone)) // with no heartbeat: a write finds the loss
	a, b := f.pair()
	const old, loggedOut, replaced, later = 0, 1000, 1001, 1002
	for id := range later {
		check(t, a.cache.Set(a.ctx, id, product{Price: 1}))
	}
	r.undo(func() {
		check(t, a.cache.Delete(a.ctx, loggedOut))
		check(t, a.cache.Set(a.ctx, replaced, product{Price: 2}))
	})
	testbed.Eventually(t, "B to write", func() bool {
		return b.client.Stats().Outbox == 0 && b.cache.Set(b.ctx, replaced, product{Price: 3}) == nil
	})
	b.want(loggedOut, 1)

	if err := a.cache.Delete(a.ctx, later); err != nil {
		wantErr(t, err, tiered.ErrDeferred)
	}
	f.heal()
	wantErr(t, errOf(b.cache.Get(b.ctx, loggedOut)), tiered.ErrMiss)
	b.want(replaced, 3)
	kept, err := b.cache.GetMany(b.ctx, idsFrom(old, 1000))
	check(t, err)
	equal(t, "other values", len(kept), 1000)
	equal(t, "repaired writes", a.client.Stats().RepairedWrites, 2)
}

func TestRepairAtShutdown(t *testing.T) {
	t.Parallel()
	r := namedPair(t)
	f := newFleet(t, r, 1, admit(tiered.AdmitNone))
	f.cacheAll(1)
	a := f.instances[0]
	r.undo(func() { f.update(a, 0, 2) })
	b := f.add()
	b.want(0, 1)
	check(t, a.client.Close())
	testbed.Eventually(t, "the repeat", func() bool { return b.get(0).Value.Price == 2 })
}

func TestRepairClearsWhatTheJournalCannotHold(t *testing.T) {
	t.Parallel()
	r := namedPair(t)
	f := newFleet(t, r, 1, maxStaleness(shortBound))
	a := f.instances[0]
	ids := f.cacheAll(2)
	long := newCache(a, tiered.CacheOptions[string, int]{Name: "long"})
	r.undo(func() {
		f.update(a, 0, 2)
		keys := slices.Repeat([]string{strings.Repeat("k", 500)}, 30_000)
		check(t, long.DeleteMany(a.ctx, keys))
		if held := a.client.Stats().JournalBytes; held > 16<<20 || held < 15<<20 {
			t.Errorf("the journal holds %d bytes", held)
		}
	})
	f.awaitHeld(ids, false)
	f.awaitPrice(ids[:1], 2)
	equal(t, "clears", a.client.Stats().Restores, 1)
}

func save(t *testing.T, server *testbed.Server) { check(t, server.Admin().Save(t.Context()).Err()) }

func restart(t *testing.T, server *testbed.Server) {
	check(t, server.Restart())
	check(t, server.AwaitLoaded(t.Context()))
}

// The survivors have another cache, so they know of this one only from Redis. Under the ACL they cannot see a restart.
func TestRestoreWhoseWriterIsGoneClearsOnce(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	setUser(t, server, documentedRules(t, 0))
	f := newFleet(t, server, 1, maxStaleness(shortBound), asUser)
	ids, writer := f.cacheAll(20), f.instances[0]
	other := func(c *config) { c.Cache.Name = "other" }
	first, second := f.add(other), f.add(other)
	save(t, server)
	for _, id := range ids {
		f.update(writer, id, 2)
	}
	check(t, writer.client.Close())
	first.heartbeats()
	second.heartbeats()
	heal := second.proxy.Refuse()
	first.proxy.Refuse()

	restart(t, server)
	setUser(t, server, documentedRules(t, 0))
	token := func() string { return f.admin.Get(t.Context(), "shop:#cache:product").Val() }
	restored := token()
	first.proxy.Heal()
	testbed.Eventually(t, "the clear", func() bool { return token() != restored && token() != "" })
	cleared := token()
	heal()
	testbed.Eventually(t, "the other to notice", func() bool { return second.client.Stats().Restores == 1 })
	second.heartbeats()
	equal(t, "the token, which one clear was enough for", token(), cleared)

	reader := f.add()
	for _, id := range ids {
		reader.want(id, 2)
	}
	equal(t, "whether it is logged", first.logs.contains("clearing the service's caches"), true)
	f.wantNothingDenied(server)
}

// toldOfRestarts reports whether a server's INFO shows that it came from disk.
func toldOfRestarts(server *testbed.Server) bool {
	return strings.Contains(server.Admin().Info(context.Background(), "stats").Val(), "total_net_repl_input_bytes")
}

// Under the ACL only the count of shutdowns tells of this loss, and those that follow it make up the number.
func TestRestoreIsNotHiddenByLaterShutdowns(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	setUser(t, server, documentedRules(t, 0))
	f := newFleet(t, server, 1, maxStaleness(shortBound), asUser)
	ids, survivor := f.cacheAll(1), f.instances[0]
	writeAndLeave := func(id int) {
		in := f.start()
		f.update(in, id, 2)
		check(t, in.client.Close())
	}
	save(t, server)
	writeAndLeave(0)
	survivor.heartbeats()
	heal := survivor.proxy.Refuse()
	restart(t, server)
	setUser(t, server, documentedRules(t, 0))
	writeAndLeave(1)
	writeAndLeave(2)
	heal()
	f.awaitHeld(ids, false)
}

// Only the first sender learns of the restart. This one knows no cache, and has had no answer about them when it ends.
func TestRestoreFoundByAShortLivedWriter(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	f := newFleet(t, server, 1)
	f.cacheAll(1)
	save(t, server)
	f.update(f.instances[0], 0, 2)
	check(t, f.instances[0].client.Close())
	restart(t, server)

	proxy := testbed.RunProxy(t)
	var asked atomic.Bool
	first := proxy.HoldRequests(func(c testbed.Command) bool { return c.Script() == "caches" && !asked.Swap(true) })
	w, err := tiered.NewWriter(testbed.Connect(t, server, testbed.ClientOptions{Proxy: proxy}), tiered.Options{Service: "shop", RedisTimeout: time.Minute})
	check(t, err)
	await(t, "the question", first.Reached)
	check(t, w.Shutdown(t.Context()))
	want := 1 // the limit on Redis 6.2
	if toldOfRestarts(server) {
		want = 2
	}
	f.add().want(0, want)
}

func TestShutdownDuringAnOutageIsLogged(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.update(a, 1, 1)
		f.update(b, 2, 1)
		a.proxy.Refuse()
		for _, in := range f.instances {
			check(t, in.client.Close())
			equal(t, "whether it warns", in.logs.contains("nobody will repeat the last writes"), in == a)
		}
	})
}

func TestRestoreIsNoticedByAWhollyNewFleet(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	f := newFleet(t, server, 1)
	f.cacheAll(1)
	save(t, server)
	f.update(f.instances[0], 0, 2)
	check(t, f.instances[0].client.Close())
	restart(t, server)
	want := 1 // the limit on Redis 6.2
	if toldOfRestarts(server) {
		want = 2
	}
	f.add().want(0, want)
}

func TestRepairLeavesHarmlessEventsAlone(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	f := newFleet(t, server, 2, maxStaleness(shortBound), noLoader, unversioned, admit(tiered.AdmitNone))
	a, b := f.pair()
	evict := func(pattern string) func() {
		return func() {
			keys := f.redisKeys(pattern)
			equal(t, "whether there is a key like "+pattern, len(keys) > 0, true)
			check(t, f.admin.Del(t.Context(), keys...).Err())
		}
	}
	check(t, a.cache.Clear(a.ctx))
	check(t, a.cache.Set(a.ctx, 1, product{Price: 1}))
	for _, event := range []func(){
		evict("shop:#witness:*"), evict("shop:#pulse"), evict("shop:#[wp]*"),
		func() { // a rolling start
			leaver := f.add()
			check(t, leaver.cache.Set(leaver.ctx, 2, product{}))
			check(t, leaver.client.Close())
		},
		func() { // a restart that loses nothing
			check(t, server.Admin().ConfigSet(t.Context(), "save", "3600 1").Err())
			server.Stop()
			restart(t, server)
		},
	} {
		event()
		a.heartbeats()
		b.heartbeats()
		f.wantNoClear()
		testbed.Eventually(t, "Redis to answer", func() bool { _, ok := b.held(1); return ok })
		b.want(1, 1)
	}
	for _, key := range f.redisKeys("*") {
		equal(t, "whether "+key+" never expires", f.admin.PTTL(t.Context(), key).Val() == -1, false)
	}
}

func TestRepairPutsFloorsBackInAnEmptyRedis(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		row := f.update(in, 1, 1)
		check(t, f.admin.FlushAll(t.Context()).Err())
		testbed.Eventually(t, "the floor", func() bool { return in.inspect(1).Floor == row.Version })
		f.wantNoClear()
	}, maxStaleness(shortBound))
}

// Between a primary's failure and its replica's election, the slot map leads nowhere.
func TestRepairKeepsItsWitnessWhileAShardHasNoPrimary(t *testing.T) {
	t.Parallel()
	r := lossyKinds["cluster"](t)
	cluster, ctx := r.Redis.(*testbed.Cluster), t.Context()
	f := newFleet(t, r, 1, maxStaleness(shortBound), noLoader, unversioned, admit(tiered.AdmitNone))
	in := f.instances[0]
	byShard, _ := idsByShard(t, cluster, 30)
	kept, lost := byShard[0][0], byShard[0][1]
	for _, id := range []int{kept, lost} {
		check(t, in.cache.Set(ctx, id, product{Price: 1}))
	}
	_, replica, err := r.roles()
	check(t, err)
	check(t, replica.Admin().ConfigSet(ctx, "cluster-replica-no-failover", "yes").Err())
	// go-redis learns of a failed node from CLUSTER SHARDS, which Redis 6.2 lacks. There the Cluster is asked instead.
	mapHasHealth := replica.Admin().ClusterShards(ctx).Err() == nil
	promote, rdb := r.failover, in.rdb.(*redis.ClusterClient)
	r.failover = func() error {
		testbed.Eventually(t, "the slot map to show the failure", func() bool {
			rdb.ReloadState(ctx)
			if !mapHasHealth {
				return strings.Contains(replica.Admin().ClusterNodes(ctx).Val(), "master,fail ")
			}
			_, err := rdb.MasterForKey(ctx, recordKey(lost))
			return errors.Is(err, redis.ErrClusterTopologyUnhealthy)
		})
		time.Sleep(shortBound) // the instance looks at the map three times
		return promote()
	}
	r.undo(func() { check(t, in.cache.Delete(ctx, lost)) })

	f.awaitHeld([]int{lost}, false)
	f.awaitHeld([]int{kept}, true)
	testbed.Eventually(t, "the repair to be counted", func() bool { return in.client.Stats().RepairedWrites == 1 })
	equal(t, "witnesses", len(replica.Admin().Keys(ctx, "shop:#witness:*").Val()), 1)
	f.wantNoClear()
}

// The witness's slot moves away from the records that it stood for, and then their shard fails over.
func TestRepairFollowsAWitnessThatMoves(t *testing.T) {
	t.Parallel()
	r := lossyKinds["cluster"](t)
	cluster, ctx := r.Redis.(*testbed.Cluster), t.Context()
	f := newFleet(t, r, 1, maxStaleness(shortBound), noLoader, unversioned, admit(tiered.AdmitNone))
	in, source := f.instances[0], cluster.Servers[0].Admin()
	byShard, _ := idsByShard(t, cluster, 30)
	kept, lost := byShard[0][0], byShard[0][1]
	for _, id := range []int{kept, lost} {
		check(t, in.cache.Set(ctx, id, product{Price: 1}))
	}
	witnesses := func() []string { return source.Keys(ctx, "shop:#witness:*").Val() }
	r.undo(func() {
		check(t, in.cache.Delete(ctx, lost))
		slot, err := cluster.SlotOf(ctx, witnesses()[0])
		check(t, err)
		move, err := cluster.BeginMove(ctx, 1, slot)
		check(t, err)
		check(t, move.Finish(ctx))
		testbed.Eventually(t, "a new witness", func() bool { return len(witnesses()) == 1 })
		equal(t, "writes repeated for the move", in.client.Stats().RepairedWrites, 0)
	})
	f.awaitHeld([]int{lost}, false)
	f.awaitHeld([]int{kept}, true)
	f.wantNoClear()
}

func TestShutdownWaitsForReplicas(t *testing.T) {
	t.Parallel()
	named := testbed.RunNamed(t)
	f := newFleet(t, named, 1)
	in := f.instances[0]
	primary, replica := named.Roles()
	check(t, replica.Pause())
	f.update(in, 1, 1)
	err := in.client.Close()
	check(t, errors.Join(err, replica.Resume()))
	equal(t, "whether the log tells of the replica", in.logs.contains("replicas have not confirmed"), toldOfRestarts(primary))
	equal(t, "whether it says why it cannot wait", in.logs.contains("older than Redis 7"), !toldOfRestarts(primary))
}

// A former primary may restart in its old role, and be reached by a dial that looked the name up before it moved.
func TestWriteToARestartedFormerPrimaryIsRepeated(t *testing.T) {
	t.Parallel()
	named := testbed.RunNamed(t)
	f := newFleet(t, named, 2, maxStaleness(shortBound))
	a, ids, ctx := f.instances[0], f.cacheAll(1), t.Context()
	old, heir := named.Roles()
	check(t, heir.CatchUp(ctx, old))
	old.Kill()
	check(t, heir.Admin().Do(ctx, "replicaof", "no", "one").Err())
	check(t, old.Restart())
	version := f.origin.commit(0, 2).Version
	testbed.Eventually(t, "the former primary to confirm", func() bool { return a.cache.Invalidate(ctx, 0, version) == nil })
	a.heartbeats()

	check(t, named.Failover(ctx))
	check(t, named.Settle(ctx))
	f.awaitHeld(ids, false)
	f.awaitPrice(ids, 2)
	testbed.Eventually(t, "the floor", func() bool { return a.inspect(0).Floor == version })
}
