// Package integration_test checks the promise from outside, through the public API, over several instances.
package integration_test

import (
	"slices"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestEveryWriteReachesEveryTier(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		a.want(1, 4900, viaOrigin)
		a.want(1, 4900, viaLocal)
		b.want(1, 4900, viaRedis)
		b.want(1, 4900, viaLocal)

		change(a, 1, 5900)
		a.want(1, 5900, viaRedis, viaOrigin)
		f.settle()
		b.want(1, 5900, viaRedis)
		equal(t, "flushes", b.client.Stats().Flushes, 0)
	})
}

func TestStampedeCostsOneLoad(t *testing.T) {
	onEach(t, 8, func(t *testing.T, f *fleet) {
		f.origin.commit(1, 4900)
		g := f.origin.gateAll()
		var reads []*future[tiered.Entry[product]]
		for n := range 200 {
			reads = append(reads, f.instances[n%8].getLater(1))
		}
		g.wait()
		for _, in := range f.instances {
			reads = append(reads, in.joinGet(1))
		}
		g.open()
		for _, read := range reads {
			equal(t, "price", read.must().Value.Price, 4900)
		}
		equal(t, "loads", f.origin.loads(), 1)
	}, maxWait(patience))
}

func TestSlowReaderCannotPutTheOldPriceBack(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		for id, reader := range f.instances {
			f.origin.commit(id, 4900)
			finish := f.slowRead(reader, id)
			change(a, id, 5900)
			finish()
			a.want(id, 5900)
			b.settle()
			b.want(id, 5900)
		}
	})
}

func TestLaggingReplicaCannotPutTheOldPriceBack(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 4900)
		catchUp := f.origin.lag()
		f.update(a, 1, 5900)
		f.settle()

		equal(t, "read of the replica", b.get(1), tiered.Entry[product]{Value: product{1, 4900, 1}, Version: 1, Source: viaOrigin, Behind: true})
		equal(t, "BehindReads", b.cache.Stats().BehindReads, 1)
		catchUp()
		f.wantAll(1, 5900)
	}, maxWait(20*time.Millisecond))
}

func TestReadWaitsForAReplicaThatCatchesUp(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		catchUp := f.origin.lag()
		f.update(a, 1, 5900)
		finish := f.slowRead(b, 1)
		catchUp()
		equal(t, "entry", finish(), tiered.Entry[product]{Value: product{1, 5900, 2}, Version: 2, Source: viaOrigin})
	})
}

// Without a version there is no floor, so the loader must go round the replica.
func TestLoaderGoesRoundALaggingReplicaAfterAnyWrite(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		f.share(1, 4900)
		equal(t, "NeedsPrimary before any write", f.origin.calls()[0].primary, false)
		f.origin.lag()
		f.origin.obeyNeedsPrimary()
		change(a, 1, 5900)
		f.settle()
		b.want(1, 5900)
		a.want(1, 5900)
	})
}

func TestIsolatedInstanceStopsServingWithinMaxStaleness(t *testing.T) {
	t.Parallel()
	const bound = 300 * time.Millisecond
	for name, isolate := range map[string]func(*testbed.Proxy, ...string) func(){
		"refused": (*testbed.Proxy).Refuse, "blackholed": (*testbed.Proxy).Blackhole, "deaf": (*testbed.Proxy).Deafen,
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 1, func(t *testing.T, f *fleet) {
				a, b := f.instances[0], f.add(maxStaleness(bound), redisTimeout(200*time.Millisecond))
				f.origin.commit(1, 4900)
				testbed.Eventually(t, "a local copy", func() bool { return b.get(1).Source == viaLocal })
				isolate(b.proxy)
				f.update(a, 1, 5900)
				time.Sleep(bound)
				b.want(1, 5900)
			})
		})
	}
}

func TestVouchedCopyOutlivesMaxStaleness(t *testing.T) {
	const bound = time.Second
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.share(1, 4900)
		outlast(bound)
		testbed.Eventually(t, "the bus to vouch", func() bool { return a.inspect(1).Local != nil })
	}, maxStaleness(bound))
}

func TestAdmitNoneSeesAWriteWithoutHearingOfIt(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		b.proxy.HoldMessages()
		f.origin.commit(1, 4900)
		b.want(1, 4900, viaOrigin)
		b.want(1, 4900, viaRedis)
		change(a, 1, 5900)
		b.want(1, 5900)

		// Nor does it share a load from before the write.
		f.origin.commit(2, 100)
		finish := f.slowRead(b, 2)
		change(a, 2, 200)
		b.want(2, 200)
		finish()
		b.want(2, 200)
	}, admit(tiered.AdmitNone))
}

func TestHotKeyCostsRedisAtMostOneReadASecond(t *testing.T) {
	// The readers never rest, which would stop a fake clock.
	onEachInRealTime(t, 3, func(t *testing.T, f *fleet) {
		f.origin.commit(1, 4900)
		for _, in := range f.instances {
			testbed.Eventually(t, "the key to get hot", func() bool { return in.get(1).Source == viaLocal })
		}
		var took time.Duration
		read := func() {
			for began := time.Now(); took < 2*time.Second; took = time.Since(began) {
				for _, in := range f.instances {
					in.want(1, 4900)
				}
			}
		}
		for _, in := range f.instances {
			inner := read
			read = func() {
				if reads := in.trafficOf(inner).commands; len(reads) > int(took.Seconds()) {
					t.Errorf("%d commands in %v: %q", len(reads), took, reads)
				}
			}
		}
		read()
		equal(t, "loads", f.origin.loads(), 1)
	}, admit(tiered.AdmitHot), maxStaleness(time.Second), func(c *config) { c.Cache.LocalTTL = 1500 * time.Millisecond })
}

func TestKeyReadLessThanHotReadsStaysOutOfTheLocalTier(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		a.wantNotFound(-1) // the sketch takes its memory at the first read
		empty := a.client.Stats().LocalBytes
		for _, id := range f.origin.seed(100, 4900) {
			a.want(id, 4900, viaOrigin)
			a.want(id, 4900, viaRedis)
		}
		equal(t, "LocalBytes", a.client.Stats().LocalBytes, empty)

		a.want(7, 4900, viaRedis)
		a.want(7, 4900, viaRedis) // the fourth read makes it hot
		a.want(7, 4900, viaLocal)
	}, admit(tiered.AdmitHot), func(c *config) { c.Cache.HotReads = 4 })
}

func TestSketchFollowsTheHotKeys(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(6, 4900)
		for _, hot := range [][]int{{0, 1, 2}, {3, 4, 5}} {
			testbed.Eventually(t, "the keys that are read to be the hottest, and local", func() bool {
				var hottest []int
				local := true
				for _, id := range hot {
					for range 50 {
						a.get(id)
					}
					local = local && a.get(id).Source == viaLocal
				}
				for _, key := range a.cache.HotKeys(3) {
					hottest = append(hottest, key.Key)
				}
				slices.Sort(hottest)
				return local && slices.Equal(hottest, hot)
			})
		}
		testbed.Eventually(t, "the old keys to be forgotten", func() bool {
			return !slices.ContainsFunc(a.cache.HotKeys(10), func(key tiered.HotKey[int]) bool { return key.Key < 3 })
		})
		a.want(0, 4900, viaRedis)
		a.want(0, 4900, viaRedis)
	}, admit(tiered.AdmitHot), func(c *config) { c.Cache.LocalTTL, c.Cache.HotReads = 100*time.Millisecond, 4 })
}

func TestTTLIsJitteredByATenth(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		var ttls []time.Duration
		for _, id := range f.origin.seed(100, 4900) {
			began := time.Now()
			a.get(id)
			ttl, err := f.admin.PTTL(t.Context(), recordKey(id)).Result()
			check(t, err)
			if ttl > 66*time.Second || ttl+time.Since(began)+2*time.Millisecond < 54*time.Second {
				t.Fatalf("product %d expires in %v", id, ttl)
			}
			ttls = append(ttls, ttl)
		}
		if slices.Min(ttls) > 57*time.Second || slices.Max(ttls) < 63*time.Second {
			t.Fatalf("TTLs spread only from %v to %v", slices.Min(ttls), slices.Max(ttls))
		}
	}, func(c *config) { c.Cache.TTL = time.Minute })
}

func TestEveryKeyInRedisExpires(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0].as("acme")
		for n, w := range allWrites {
			check(t, w.write(a, f.origin.commitAs("acme", n, 4900)))
			check(t, w.write(a, f.origin.commitAs("acme", 10+n, 4900)))
			a.want(n, 4900)
		}
		a.wantNotFound(20)
		check(t, a.cache.MarkDeleted(a.ctx, 21, 3))
		check(t, a.cache.Bump(a.ctx, "unread"))
		check(t, a.client.DropTenant(a.ctx, "unread"))
		heal := f.origin.fail(errOriginDown)
		wantErr(t, errOf(a.cache.Get(a.ctx, 22)), errOriginDown)
		heal()
		defer f.slowRead(a, 23)()

		keys := f.redisKeys("*")
		if len(keys) < 20 {
			t.Fatalf("only %q", keys)
		}
		for _, key := range keys {
			if ttl, err := f.admin.PTTL(t.Context(), key).Result(); err != nil || ttl <= 0 || ttl > 2*time.Hour {
				t.Errorf("%s expires in %v, %v", key, ttl, err)
			}
		}
	}, tenanted, inGroups)
}

func TestLoadThatOutlivesTheFenceIsStillHeldToIt(t *testing.T) {
	const fence = 2 * time.Second
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		catchUp := f.origin.lag()
		f.update(a, 1, 5900)
		f.update(a, 2, 5900) // a new row, which the replica lacks
		changed, made := f.slowRead(a, 1), f.slowRead(a, 2)
		outlast(fence)
		catchUp()
		changed()
		made()
		b.want(1, 5900)
		b.want(2, 5900)
	}, func(c *config) { c.Cache.FenceTTL = fence })
}
