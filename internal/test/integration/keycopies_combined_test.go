package integration_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// Between a write's two round trips the key copies still have the old value, and the record's tombstone has been heard.
func TestALocalCopyMadeFromAKeyCopyDuringAWriteDoesNotSurviveIt(t *testing.T) {
	t.Parallel()
	history := func(t *testing.T, r testbed.Redis, deferrals ...bool) {
		f := newFleet(t, r, 1, keyCopies(eight))
		filling := f.instances[0]
		a, b := f.add(admit(tiered.AdmitAll)), f.add(admit(tiered.AdmitAll))
		for id, deferred := range deferrals {
			f.update(a, id, 1)
			f.fillCopies(filling, id, 1, eight)
			hold := a.proxy.HoldRequests(func(c testbed.Command) bool { return testbed.Is("write")(c) && touchesACopy(c) })
			row := f.origin.commit(id, 2)
			write := laterErr(t, func() error { return a.cache.Invalidate(a.ctx, id, row.Version) })
			await(t, "the key copies' tombstones", hold.Reached)
			f.settle()
			for _, in := range []*instance{a, b} {
				in.want(id, 1, viaRedis)
				in.want(id, 1, viaLocal)
			}
			if deferred {
				a.proxy.Refuse()
				wantErr(t, errOf(write.result()), tiered.ErrDeferred)
				a.want(id, 2)
				f.heal()
			} else {
				hold.Release()
				write.must()
				a.want(id, 2)
			}
			f.wantAll(id, 2)
		}
	}
	t.Run("one server", func(t *testing.T) {
		t.Parallel()
		testbed.InBubble(t, func(t *testing.T, r testbed.Redis) { history(t, r, false, true) })
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		history(t, testbed.RunCluster(t, false), false)
	})
}

// A replica's reply may be a hop behind, which a key copy must never be: instances under AdmitNone read it too.
func TestKeyCopiesAreNeitherFilledNorReadFromAReplica(t *testing.T) {
	f, star := starFleet(t, 0)
	hot := func(c *config) { c.Cache.Copies = eight }
	strict, b := f.add(keyCopies(eight)), f.add(hot, admit(tiered.AdmitAll))
	f.origin.commit(1, 1)
	f.fillCopies(strict, 1, 1, eight)
	cold := *b // with a cache whose reads show when the replica has a beacon that counts
	cold.cache = newCache(b, tiered.CacheOptions[int, product]{Name: "cold", Load: f.origin.load, HotReads: 1 << 30})
	cold.awaitReplica(1, 1)
	check(t, star.Replicas[0].CatchUp(t.Context(), star.Server))
	check(t, star.Replicas[0].Lag(t.Context()))
	var asked atomic.Bool
	b.proxy.Watch(func(c testbed.Command) { asked.CompareAndSwap(false, touchesACopy(c)) }, star.Replicas[0].Addr())
	b.proxy.Deafen()
	check(t, strict.cache.Delete(strict.ctx, f.origin.commit(1, 2).ID))
	strict.want(1, 2, viaOrigin)

	// It has not heard of the write, so the promise allows the old price. The empty copy that it met gets filled.
	equal(t, "the replica answered", b.byReplica(func() { b.want(1, 1, viaRedis) }), true)
	testbed.Eventually(t, "a copy to be filled", func() bool { return f.copiesHolding(1, `"price"`) > 0 })
	equal(t, "copies with the old price", f.copiesHolding(1, priced(1)), 0)
	equal(t, "a key copy was asked of the replica", asked.Load(), false)
	strict.wantAlways(1, 2)
}

func TestAnExpiredKeyIsRefreshedOnceAndNotThroughItsKeyCopies(t *testing.T) {
	const ttl = 300 * time.Millisecond
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		brief := f.add(noLoader, func(c *config) { c.Cache.TTL = ttl })
		testbed.Eventually(t, "a copy to be filled", func() bool {
			row := f.origin.commit(1, 1)
			check(t, brief.cache.Invalidate(brief.ctx, 1, row.Version))
			for range 5 * eight {
				check(t, errOf(brief.cache.GetOrLoad(brief.ctx, 1, loading[int](&row))))
			}
			return f.copiesHolding(1, priced(1)) > 0
		})
		outlast(ttl * 11 / 10)

		f.origin.commit(1, 2)
		refresh := f.origin.gateAll()
		loads := f.origin.loads()
		for range 5 * eight {
			got := a.get(1)
			equal(t, "price", got.Value.Price, 1)
			equal(t, "Expired", got.Expired, true)
		}
		refresh.wait()
		a.throughFill(refresh.open)
		f.fillCopies(a, 1, 2, eight)
		equal(t, "refreshes", f.origin.loads()-loads, 1)
	}, keyCopies(eight), func(c *config) { c.Cache.StaleWhileRevalidate = time.Hour })
}

// Copies come and go while an audit waits for its second look, and must not pass for a write.
func TestAuditorFindsAForgottenInvalidationBehindKeyCopies(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(1, 1)
		f.fillACopy(a, 1, 1)
		f.origin.commit(1, 2)
		a.readUntil(1, "a mismatch", func(s tiered.Stats) bool { return s.AuditMismatches > 0 })
		a.auditAgain(1)
		equal(t, "mismatches of one stale value", a.cache.Stats().AuditMismatches, 1)
		equal(t, "misses", a.cache.Stats().Misses, 1)
	}, keyCopies(eight), audited)
}
