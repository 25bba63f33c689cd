package integration_test

import (
	"context"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestSetWritesThroughAndKeepsNoLocalCopy(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		check(t, f.instances[0].cache.Set(t.Context(), 1, product{1, 4900, 1}))
		for _, in := range f.instances {
			in.want(1, 4900, viaRedis)
		}
		equal(t, "loads", f.origin.loads(), 0)
	})
}

func TestSetOfAnOlderVersionLoses(t *testing.T) {
	forWrites(t, keyWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		for id, refilled := range []bool{false, true} {
			old := f.origin.commit(id, 4900)
			change(a, id, 5900)
			if refilled {
				a.get(id)
			}
			check(t, b.cache.Set(b.ctx, id, old))
			f.wantAll(id, 5900)
		}
	})
}

func TestSetDoesNotReplaceAHigherVersionThatHasNoFloor(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		old := f.origin.commit(1, 4900)
		f.share(1, 5900)
		check(t, f.instances[0].cache.Set(t.Context(), 1, old))
		f.wantAll(1, 5900)
	})
}

func TestSetOnlyInvalidatesWhenNothingOrdersIt(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.share(1, 4900)
		f.origin.commit(1, 6900)
		check(t, a.cache.Set(a.ctx, 1, product{Price: 5900}))
		a.want(1, 6900, viaOrigin)
	}, unversioned)
}

// The first Set reaches Redis after its caller has given up and written again.
func TestSetThatArrivesLateStoresNothing(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		check(t, a.cache.Set(a.ctx, 1, product{Price: 100}))
		var held atomic.Bool
		hold := a.proxy.HoldRequests(func(c testbed.Command) bool { return c.Script() == "write" && !held.Swap(true) })
		ctx, cancel := context.WithTimeout(a.ctx, 300*time.Millisecond)
		defer cancel()
		wantErr(t, a.cache.Set(ctx, 1, product{Price: 200}), tiered.ErrDeferred)
		testbed.Eventually(t, "the outbox to empty", func() bool { return a.client.Stats().Outbox == 0 })
		check(t, a.cache.Set(a.ctx, 1, product{Price: 300}))
		outlast(0)

		landed := a.proxy.HoldReplies(testbed.Is("write"))
		hold.Release()
		await(t, "the late Set", landed.Reached)
		landed.Release()
		if got, err := a.cache.Get(a.ctx, 1); err == nil && got.Price != 300 {
			t.Fatalf("got price %d", got.Price)
		}
	}, unversioned, noLoader)
}

// Redis has run the command, but the reply is lost, so go-redis may send it again, after the other instance's write.
func TestRepeatedCommandUndoesNoLaterWrite(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		for id, c := range []struct {
			script string
			call   func(product) error
		}{
			{"lease", func(p product) error { return errOf(b.cache.Get(b.ctx, p.ID)) }},
			{"fill", func(p product) error { return errOf(b.cache.Get(b.ctx, p.ID)) }},
			{"write", func(p product) error { return b.cache.Set(b.ctx, p.ID, p) }},
			{"write", func(p product) error { return b.cache.MarkDeleted(b.ctx, p.ID, 0) }},
			{"token", func(product) error { return b.cache.Bump(b.ctx, "all") }},
		} {
			old := f.origin.commit(id, 4900)
			hold := b.proxy.HoldReplies(testbed.Is(c.script))
			call := laterErr(t, func() error { return c.call(old) })
			await(t, c.script, hold.Reached)
			change(a, id, 5900)
			b.proxy.Cut()
			hold.Release()
			if _, err := call.result(); err != nil {
				wantErr(t, err, tiered.ErrDeferred)
			}
			testbed.Eventually(t, "the outbox to empty", func() bool { return b.client.Stats().Outbox == 0 })
			f.wantAll(id, 5900)
		}
	}, maxStaleness(time.Second))
}

func TestMarkDeletedCachesNotFoundUntilTheRowIsMadeAgain(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		f.share(1, 4900)
		old := a.get(1).Value
		last := f.origin.remove(1)
		check(t, a.cache.MarkDeleted(a.ctx, 1, last))
		f.settle()
		a.wantNotFound(1, viaRedis)
		check(t, b.cache.Set(b.ctx, 1, old)) // only the origin knows whether this is late, or the row made again
		f.settle()
		a.wantNotFound(1, viaOrigin)
		b.wantNotFound(1, viaRedis)

		change(a, 1, 5900)
		f.wantAll(1, 5900)
		check(t, b.cache.MarkDeleted(b.ctx, 1, last)) // late, and of the row's earlier life
		f.wantAll(1, 5900)
	})
}

func TestRowThatIsMadeAgainAtALowerVersionIsFoundAtOnce(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		check(t, a.cache.MarkDeleted(a.ctx, 1, 2))
		b.wantNotFound(1, viaRedis)
		outlast(0)
		check(t, a.cache.Set(a.ctx, 1, f.origin.commit(1, 4900)))
		a.want(1, 4900)
		equal(t, "loads, with no retry for a lagging origin", f.origin.loads(), 1)
		f.wantAll(1, 4900)
	})
}

func TestMarkDeletedFencesOffTheLastVersion(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		catchUp := f.origin.lag()
		check(t, a.cache.MarkDeleted(a.ctx, 1, f.origin.remove(1)))
		equal(t, "Behind", b.get(1).Behind, true)
		catchUp()
		b.wantNotFound(1)
	}, maxWait(20*time.Millisecond), func(c *config) { c.Cache.NotFoundTTL = -1 })
}

func TestFloorOnlyRisesAndEndsWithFenceTTL(t *testing.T) {
	const fence = 50 * time.Millisecond
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, brief := f.instances[0], f.add(func(c *config) { c.Cache.FenceTTL = fence })
		check(t, a.cache.Invalidate(a.ctx, 1, 10))
		check(t, a.cache.Invalidate(a.ctx, 1, 9))
		check(t, a.cache.Delete(a.ctx, 1))
		equal(t, "floor", a.inspect(1).Floor, 10)

		// A wrong version keeps the row out of the cache, but not for good.
		f.origin.commit(2, 4900)
		check(t, brief.cache.Invalidate(a.ctx, 2, 1000))
		outlast(fence)
		equal(t, "Behind", brief.get(2).Behind, false)
		a.want(2, 4900, viaRedis)
	})
}

func TestCacheWithoutVersionIgnoresTheFloor(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		check(t, a.cache.Invalidate(a.ctx, 1, 1000))
		equal(t, "Behind", a.get(1).Behind, false)
		b.want(1, 4900, viaRedis)
	}, unversioned)
}

func TestVersionsAreExactOverInt64(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		for id, version := range []int64{1, 10, 1e14 + 1, 1<<53 + 1, 1e18, math.MaxInt64} {
			loading := func(version int64) func(context.Context, int) (product, error) {
				return func(context.Context, int) (product, error) { return product{id, 4900, version}, nil }
			}
			check(t, a.cache.Invalidate(a.ctx, id, version))
			equal(t, "floor", a.inspect(id).Floor, version)
			check(t, a.cache.Set(a.ctx, id, product{id, 4900, version - 1}))
			check(t, errOf(a.cache.GetOrLoad(a.ctx, id, loading(version-1))))
			equal(t, "value one below the floor", a.inspect(id).Redis, nil)
			check(t, errOf(a.cache.GetOrLoad(a.ctx, id, loading(version))))
			equal(t, "version", a.get(id).Version, version)

			check(t, a.cache.MarkDeleted(a.ctx, id, version-1))
			equal(t, "version after an older MarkDeleted", a.get(id).Version, version)
			check(t, a.cache.MarkDeleted(a.ctx, id, version))
			check(t, a.cache.Set(a.ctx, id, product{id, 4900, version}))
			a.wantNotFound(id, viaRedis)
		}
	}, noLoader, admit(tiered.AdmitNone), maxWait(time.Millisecond))
}

func TestWriteGoesAheadWhenItsContextIsOver(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		expired, cancel := context.WithTimeout(t.Context(), -time.Second)
		defer cancel()
		for id, ctx := range []context.Context{cancelled, expired} {
			f.share(id, 4900)
			late := *f.instances[0]
			late.ctx = ctx
			change(&late, id, 5900)
			f.wantAll(id, 5900)
		}
	})
}
