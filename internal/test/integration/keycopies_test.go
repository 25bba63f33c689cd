package integration_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const eight = 8

// keyCopies leaves a product's every read to Redis, and takes it for hot from the first.
func keyCopies(n int) tweak {
	return func(c *config) { c.Cache.Copies, c.Cache.Admit, c.Cache.HotReads = n, tiered.AdmitNone, 1 }
}

func clusterFleet(t *testing.T, n int, tweaks ...tweak) (*fleet, *testbed.Cluster) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	return newFleet(t, cluster, n, tweaks...), cluster
}

func (f *fleet) copyKey(id, i int) string {
	_, sharded := f.redis.(*testbed.Cluster)
	if l, ok := f.redis.(*lossy); ok {
		_, sharded = l.Redis.(*testbed.Cluster)
	}
	return keys.Copy(recordKey(id), i, sharded)
}

// copiesHolding counts a product's copies that hold a text.
func (f *fleet) copiesHolding(id int, text string) (n int) {
	for i := 1; i <= eight; i++ {
		if strings.Contains(f.admin.Get(f.t.Context(), f.copyKey(id, i)).Val(), text) {
			n++
		}
	}
	return n
}

func priced(price int) string { return fmt.Sprintf(`"price":%d,`, price) }

// fillCopies reads a product until n of its copies have it. Each read must give price.
func (f *fleet) fillCopies(in *instance, id, price, n int) {
	f.t.Helper()
	testbed.Eventually(f.t, "key copies to be filled", func() bool {
		in.wantAlways(id, price)
		return f.copiesHolding(id, priced(price)) == n
	})
}

// fillACopy is fillCopies for copies so short-lived that they may never all be there at once.
func (f *fleet) fillACopy(in *instance, id, price int) {
	f.t.Helper()
	testbed.Eventually(f.t, "a copy to be filled", func() bool {
		in.want(id, price)
		return f.copiesHolding(id, priced(price)) > 0
	})
}

// wantAlways reads often enough to meet nearly every copy.
func (in *instance) wantAlways(id, price int) {
	in.t.Helper()
	for range 5 * eight {
		in.want(id, price)
	}
}

func touches(key string) func(testbed.Command) bool {
	return func(c testbed.Command) bool { return slices.Contains(c, key) }
}

func touchesACopy(c testbed.Command) bool {
	return slices.ContainsFunc(c, func(word string) bool { return strings.HasPrefix(word, "shop:product:") && keys.IsCopy(word) })
}

func TestKeyCopiesSpreadEveryKeyForOneLoad(t *testing.T) {
	f, cluster := clusterFleet(t, 3, func(c *config) { c.Cache.Copies, c.Cache.Admit, c.Cache.MaxWait = eight, tiered.AdmitNone, patience })
	a := f.instances[0]
	var perShard [3]atomic.Int32
	for i, addr := range cluster.Addrs() {
		a.proxy.Watch(func(c testbed.Command) {
			if testbed.Is("mget", "get", "getex")(c) && strings.Contains(strings.Join(c, " "), "shop:product:") {
				perShard[i].Add(1)
			}
		}, addr)
	}
	for _, id := range f.origin.seed(6, 1) {
		var cold sync.WaitGroup
		for i := range 24 {
			cold.Go(func() { _, _ = f.instances[i%3].cache.Get(t.Context(), id) })
		}
		cold.Wait()
		f.fillCopies(a, id, 1, eight)
		equal(t, "loads", f.origin.loads(), id+1)
		for i := range perShard {
			perShard[i].Store(0)
		}
		const reads = 300
		for range reads {
			a.want(id, 1, viaRedis)
		}
		for i := range perShard {
			if n := perShard[i].Load(); n > reads/2 || n < reads/6 {
				t.Errorf("shard %d took %d of %d reads of product %d", i, n, reads, id)
			}
		}
	}
}

func TestEveryWriteReachesEveryKeyCopy(t *testing.T) {
	history := func(t *testing.T, f *fleet) {
		a, b := f.pair()
		unaware := f.add(keyCopies(0))
		writes := slices.Concat(allWrites, []writeCase{
			{"SetMany", func(in *instance, p product) error { return in.cache.SetMany(in.ctx, map[int]product{p.ID: p}) }},
			{"Commit", func(in *instance, p product) error {
				ctx, tx := in.client.Begin(in.ctx)
				check(t, in.cache.Invalidate(ctx, p.ID, p.Version))
				inTx := *in
				inTx.ctx = ctx
				inTx.wantAlways(p.ID, p.Price)
				return tx.Commit(in.ctx)
			}},
			{"an instance without Copies", func(_ *instance, p product) error { return unaware.cache.Delete(unaware.ctx, p.ID) }},
		})
		for _, n := range []int{0, 2, eight} {
			writes = append(writes, writeCase{fmt.Sprint("a new Writer with Copies ", n), func(in *instance, p product) error {
				return handleOn(f.outsider(tiered.Options{}), tiered.CacheWriterOptions[int]{Name: "product", Copies: n}).Delete(in.ctx, p.ID)
			}})
		}
		f.origin.commit(1, 0)
		for price, w := range writes {
			t.Log(w.name)
			f.fillCopies(b, 1, price, eight)
			check(t, w.write(a, f.origin.commit(1, price+1)))
			if grouped := w.name == "Bump" || w.name == "Clear"; !grouped {
				equal(t, "copies with the old price", f.copiesHolding(1, priced(price)), 0)
			}
			b.wantAlways(1, price+1)
		}
		f.fillCopies(b, 1, len(writes), eight)
		check(t, a.cache.MarkDeleted(a.ctx, 1, f.origin.remove(1)))
		testbed.Eventually(t, "every copy to hold not-found", func() bool {
			b.wantNotFound(1)
			return f.copiesHolding(1, ",n,") == eight
		})
	}
	onEach(t, 2, history, keyCopies(eight), inGroups)
	t.Run("cluster", func(t *testing.T) {
		history(t, newFleet(t, testbed.RunCluster(t, false), 2, keyCopies(eight), inGroups))
	})
}

func TestAWriterOlderThanTheCacheLearnsOfItsKeyCopies(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fleet) {
		w := handleOn(f.outsider(tiered.Options{}), tiered.CacheWriterOptions[int]{Name: "product"})
		check(t, w.Invalidate(t.Context(), 1, f.origin.commit(1, 1).Version))
		a := f.add(keyCopies(eight))
		f.fillCopies(a, 1, 1, eight)
		check(t, w.Invalidate(t.Context(), 1, f.origin.commit(1, 2).Version))
		equal(t, "copies with the old price", f.copiesHolding(1, priced(1)), 0)
	})
}

func TestKeyCopiesAreReadOnlyAsFarAsEveryInstanceHasThem(t *testing.T) {
	for _, old := range []int{0, 2} {
		f := newFleet(t, testbed.RunEmbedded(t), 1, keyCopies(old))
		a, b := f.instances[0], f.add(keyCopies(eight))
		f.origin.commit(1, 1)
		f.fillCopies(b, 1, 1, old)
		for _, c := range b.trafficOf(func() { b.wantAlways(1, 1) }).commands {
			if touchesACopy(c) && (old == 0 || !touches(f.copyKey(1, 1))(c) && !touches(f.copyKey(1, 2))(c)) {
				t.Fatalf("beside an instance with %d copies it sent %q", old, c)
			}
		}
		f.update(a, 1, 2)
		b.wantAlways(1, 2)
	}
}

func TestTheFenceHoldsOnEachKeyCopy(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 1)
		f.fillCopies(b, 1, 1, eight)
		old := f.admin.Get(t.Context(), recordKey(1)).Val()
		row := f.update(a, 1, 2)
		equal(t, "copies with the floor", f.copiesHolding(1, fmt.Sprintf("nc1|%d.0|", row.Version)), eight)

		check(t, f.admin.Set(t.Context(), recordKey(1), old, time.Hour).Err()) // the record has lost the write
		b.throughFill(func() { b.want(1, 1, viaRedis) })
		equal(t, "copies with the old price", f.copiesHolding(1, priced(1)), 0)
		got, err := b.cache.GetAtLeast(b.ctx, 1, row.Version)
		check(t, err)
		equal(t, "GetAtLeast", got, row)
	}, keyCopies(eight))
}

func TestAWriteStopsASlowFillOfAKeyCopy(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(in *instance, id, price int)) {
		a, b := f.pair()
		f.origin.commit(1, 1)
		a.want(1, 1, viaOrigin)
		fill := b.proxy.HoldRequests(testbed.Is("fill"))
		b.want(1, 1, viaRedis)
		await(t, "a fill", fill.Reached)
		change(a, 1, 2)
		b.throughFill(fill.Release)
		a.wantAlways(1, 2)
		f.fillCopies(a, 1, 2, eight)
	}, keyCopies(eight), unversioned)
}

// Copies on other shards are filled from the record while a write has yet to reach it.
func TestKeyCopiesFilledDuringAWriteDoNotSurviveIt(t *testing.T) {
	f, cluster := clusterFleet(t, 2, keyCopies(eight), unversioned, inGroups)
	a, b := f.pair()
	for id, w := range []writeCase{keyWrites[1], groupWrites[0]} {
		home, err := cluster.ShardOf(t.Context(), recordKey(id))
		check(t, err)
		check(t, w.write(a, f.origin.commit(id, 1))) // the servers learn the scripts
		b.want(id, 1, viaOrigin)
		var onHome []string
		for i := 1; i <= 16; i++ {
			token := "shop:#ns:all" + keys.CopyTag(0, i)
			if shard, _ := cluster.ShardOf(t.Context(), token); shard == home {
				onHome = append(onHome, token)
			}
		}
		hold := a.proxy.HoldRequests(func(c testbed.Command) bool {
			return slices.ContainsFunc(c, func(word string) bool { return word == recordKey(id) || slices.Contains(onHome, word) })
		})
		row := f.origin.commit(id, 2)
		write := laterErr(t, func() error { return w.write(a, row) })
		await(t, "the write", hold.Reached)
		f.fillCopies(b, id, 1, eight)
		for range 5 { // and again, if the write has reached some since
			b.wantAlways(id, 1)
		}
		hold.Release()
		write.must()
		b.wantAlways(id, 2)
	}
}

func TestAWriteIsDeferredUntilEveryKeyCopyHasIt(t *testing.T) {
	f, cluster := clusterFleet(t, 2, keyCopies(eight), noLoader)
	a, b := f.pair()
	home, err := cluster.ShardOf(t.Context(), recordKey(1))
	check(t, err)
	for price, cut := range []int{(home + 1) % 3, home} {
		check(t, a.cache.Set(a.ctx, 1, f.origin.commit(1, price)))
		f.fillCopies(b, 1, price, eight)
		a.proxy.Refuse(cluster.Addrs()[cut])
		wantErr(t, a.cache.Set(a.within(time.Second).ctx, 1, f.origin.commit(1, 9)), tiered.ErrDeferred)
		if f.copiesHolding(1, priced(price)) == 0 {
			t.Fatal("the write reached every copy")
		}
		if cut != home {
			a.wantAlways(1, 9) // the record keeps what was set
			equal(t, "Deferred", a.inspect(1).Deferred, true)
		}
		for i := 0; cut == home && i < 5*eight; i++ {
			wantErr(t, errOf(a.cache.Get(a.ctx, 1)), tiered.ErrMiss)
		}
		f.heal()
		equal(t, "copies with the old price", f.copiesHolding(1, priced(price)), 0)
	}
}

func TestARepairReachesKeyCopies(t *testing.T) {
	t.Parallel()
	l := lossyKinds["cluster"](t)
	f := newFleet(t, l, 1, keyCopies(eight), unversioned, redisTimeout(time.Second))
	a, id := f.instances[0], 0
	for ; ; id++ {
		if shard, err := l.Redis.(*testbed.Cluster).ShardOf(t.Context(), recordKey(id)); err != nil || shard == 0 {
			break
		}
	}
	f.origin.commit(id, 1)
	f.fillCopies(a, id, 1, eight)
	l.undo(func() { f.update(a, id, 2) })
	// It has no heartbeat within the test, so until its next write it fills every copy from the record that lost the last.
	testbed.Eventually(t, "the old price to be back", func() bool {
		a.get(id)
		return f.copiesHolding(id, priced(1)) == eight || a.client.Stats().RepairedWrites > 0
	})
	testbed.Eventually(t, "the repair", func() bool {
		return a.cache.Delete(a.ctx, id+1) == nil && a.client.Stats().RepairedWrites > 0 && a.client.Stats().Outbox == 0
	})
	equal(t, "copies with the old price", f.copiesHolding(id, priced(1)), 0)
}

// A writer that cannot read the descriptions writes the record alone.
func TestAKeyCopyThatAWriteMissesEndsWithinMaxStaleness(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(1, 1)
		f.fillACopy(a, 1, 1)
		f.origin.commit(1, 2)
		f.evict(recordKey(1))
		outlast(shortBound)
		a.wantAlways(1, 2)
	}, keyCopies(eight), maxStaleness(shortBound))
}

func TestKeyCopiesServeBatchesAndLocalCopies(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		ids := f.origin.seed(3, 1)
		check(t, a.cache.Warm(a.ctx, slices.Values(ids)))
		f.fillCopies(a, 0, 1, eight)
		f.fillCopies(a, 1, 1, eight)
		f.evict(recordKey(0), recordKey(1)) // so only the copies have them
		b.wantMany(ids, map[int]int{0: 1, 1: 1, 2: 1})
		equal(t, "loads", f.origin.loads(), 1)

		keeping := f.add(admit(tiered.AdmitAll))
		keeping.want(0, 1, viaRedis)
		keeping.want(0, 1, viaLocal)
		f.update(a, 0, 2)
		f.wantAll(0, 2)

		row := f.origin.commit(1, 2)
		got, err := b.cache.GetAtLeast(b.ctx, 1, row.Version)
		check(t, err)
		equal(t, "GetAtLeast", got, row)
	}, keyCopies(eight))
}

func TestAKeyCopyThatCannotBeDecodedLeavesTheReadToTheRecord(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		check(t, a.cache.Set(a.ctx, 1, f.origin.commit(1, 1)))
		f.fillCopies(a, 1, 1, eight)
		for i := 1; i <= eight; i++ {
			spoiled := strings.Replace(f.admin.Get(t.Context(), f.copyKey(1, i)).Val(), "{", "[", 1)
			check(t, f.admin.Set(t.Context(), f.copyKey(1, i), spoiled, time.Hour).Err())
		}
		a.wantAlways(1, 1)
	}, keyCopies(eight), noLoader)
}

func TestOnlyAHotKeyOfACacheWithCopiesUsesThem(t *testing.T) {
	for _, n := range []int{0, 1, eight} {
		f := newFleet(t, testbed.RunEmbedded(t), 1, keyCopies(n), func(c *config) { c.Cache.HotReads = 100 })
		a := f.instances[0]
		f.origin.commit(1, 1)
		equal(t, "reads of copies", slices.ContainsFunc(a.trafficOf(func() { a.wantAlways(1, 1) }).commands, touchesACopy), false)
		equal(t, "writes of copies", slices.ContainsFunc(a.trafficOf(func() { f.update(a, 1, 2) }).commands, touchesACopy), n > 1)
	}
}

func TestCopiesHasALimit(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		check(t, f.instances[0].cache.Delete(t.Context(), 1))
		equal(t, "tombstones", len(f.redisKeys("shop:product:1*")), 65)
		for _, n := range []int{-1, 65} {
			wantErrNaming(t, errOf(tiered.NewCache(f.instances[0].client, tiered.CacheOptions[int, int]{Name: "x", Copies: n})), "Copies", "64")
			wantErrNaming(t, errOf(tiered.NewCacheWriter(f.outsider(tiered.Options{}).Writer, tiered.CacheWriterOptions[int]{Name: "x", Copies: n})), "Copies", "64")
		}
	}, keyCopies(64))
}
