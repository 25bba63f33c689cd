package integration_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

var errCommitFailed = errors.New("the commit failed")

// updating commits a price through Update. during, if not nil, runs just before the commit.
func (f *fleet) updating(in *instance, id, price int, during func()) error {
	return in.cache.Update(in.ctx, id, func(context.Context) (int64, error) {
		if during != nil {
			during()
		}
		return f.origin.commitAs(tenantOf(in.ctx), id, price).Version, nil
	})
}

// wantAnnounced does not see the intents of Namespaces, which Inspect cannot tell from a spelling.
func (in *instance) wantAnnounced(id int, want bool) {
	in.t.Helper()
	equal(in.t, "announced", in.inspect(id).Announced, want)
}

// wantBoundAfterUntoldCommit commits a price that no write follows, just after a read through in.
func (f *fleet) wantBoundAfterUntoldCommit(in *instance, id, price int) {
	f.t.Helper()
	in.settle()
	in.get(id)
	calls := f.origin.calls()
	equal(f.t, "NeedsPrimary", calls[len(calls)-1].primary, true)
	f.origin.commitAs(tenantOf(in.ctx), id, price)
	outlast(shortBound)
	in.want(id, price)
}

// primaryLoaders leaves an intent as the only cause of a short-lived value.
func primaryLoaders(c *config) { c.Cache.ReplicaLag = -1 }

func TestAQuietUpdateCostsOneLoad(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 100)
		check(t, f.updating(a, 1, 200, func() { b.wantAnnounced(1, true) }))
		b.wantAnnounced(1, false)
		f.wantAll(1, 200)
		outlast(shortBound)
		f.wantAll(1, 200)
		equal(t, "loads", f.origin.loads(), 2)
		equal(t, "invalidations", a.cache.Stats().Invalidations, 1)
	}, maxStaleness(shortBound))
}

func TestAnIntentIsRenewedAndOutlastsOtherWrites(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.instances[0].as("acme"), f.instances[1].as("acme")
		f.origin.commitAs("acme", 1, 100)
		b.want(1, 100)
		check(t, f.updating(a, 1, 900, func() {
			f.wantBoundAfterUntoldCommit(b, 1, 200)
			check(t, f.updating(b, 1, 300, nil))
			f.wantBoundAfterUntoldCommit(b, 1, 400)
			check(t, b.cache.Set(b.ctx, 1, f.origin.commitAs("acme", 1, 500)))
			f.wantBoundAfterUntoldCommit(b, 1, 600)
			time.Sleep(45 * time.Second)
			f.wantBoundAfterUntoldCommit(b, 1, 700)
		}))
		time.Sleep(15 * time.Second)
		b.wantAnnounced(1, false)
	}, maxStaleness(shortBound), primaryLoaders, tenanted)
}

func TestASetUnderAnIntent(t *testing.T) {
	for name, c := range map[string]struct {
		tweak         tweak
		stored, lasts bool
	}{
		"with a loader": {primaryLoaders, true, false},
		"strict":        {func(c *config) { c.Cache.Strict = true }, false, false},
		"with none":     {noLoader, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				check(t, f.updating(a, 1, 200, func() {
					check(t, b.cache.Set(b.ctx, 1, f.origin.commit(1, 100)))
					b.wantAnnounced(1, true)
					equal(t, "stored", b.inspect(1).Redis != nil, c.stored)
					outlast(shortBound)
					equal(t, "lasts", b.inspect(1).Redis != nil, c.lasts)
				}))
			}, maxStaleness(shortBound), c.tweak)
		})
	}
}

func TestADependentOfAnAnnouncedKeyIsShortLived(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 100)
		page := newCache(b, lasting(tiered.CacheOptions[int, int]{Name: "page", Load: func(ctx context.Context, id int) (int, error) {
			p, err := b.cache.Get(ctx, id)
			return p.Price, err
		}}))
		wantEntry(b, page, 1, 100, viaOrigin)
		check(t, f.updating(a, 1, 300, func() {
			b.settle()
			wantEntry(b, page, 1, 100, viaOrigin)
			f.origin.commit(1, 200)
			outlast(shortBound)
			wantEntry(b, page, 1, 200, viaOrigin)
		}))
	}, maxStaleness(shortBound), primaryLoaders)
}

func TestACommitThatFailedMayStillLand(t *testing.T) {
	const fence = 5 * time.Second
	for name, fail := range map[string]func(*testing.T, *instance){
		"error": func(t *testing.T, a *instance) {
			wantErr(t, a.cache.Update(a.ctx, 1, func(context.Context) (int64, error) { return 9, errCommitFailed }), errCommitFailed)
		},
		"panic": func(t *testing.T, a *instance) {
			defer func() { equal[any](t, "the panic", recover(), "boom") }()
			_ = a.cache.Update(a.ctx, 1, func(context.Context) (int64, error) { panic("boom") })
		},
		"Discard": func(t *testing.T, a *instance) {
			ctx, tx := a.client.Begin(a.ctx)
			defer tx.Discard()
			check(t, a.cache.Invalidate(ctx, 1, 9))
			check(t, tx.Prepare(ctx))
		},
		"Discard of a Clear, from an inner Tx": func(t *testing.T, a *instance) {
			ctx, outer := a.client.Begin(a.ctx)
			defer outer.Discard()
			ctx, inner := a.client.Begin(ctx)
			check(t, a.cache.Clear(ctx))
			check(t, inner.Prepare(ctx))
			check(t, inner.Commit(ctx))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				f.share(1, 100)
				fail(t, a)
				f.wantBoundAfterUntoldCommit(b, 1, 200)
				time.Sleep(fence)
				b.wantAnnounced(1, false)
			}, maxStaleness(shortBound), primaryLoaders, inGroups, func(c *config) { c.Cache.FenceTTL = fence })
		})
	}
}

func TestPrepareAnnouncesEveryKindOfWrite(t *testing.T) {
	for _, kind := range allWrites {
		t.Run(kind.name, func(t *testing.T) {
			onEach(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				f.share(1, 100)
				inTx := *a
				var tx *tiered.Tx
				inTx.ctx, tx = a.client.Begin(a.ctx)
				defer tx.Discard()
				check(t, kind.write(&inTx, product{1, 200, 2}))
				b.wantAnnounced(1, false)
				check(t, tx.Prepare(a.ctx))
				f.wantBoundAfterUntoldCommit(b, 1, 200)
				check(t, tx.Commit(a.ctx))
				b.wantAnnounced(1, false)
				f.wantAll(1, 200)
			}, maxStaleness(shortBound), primaryLoaders, inGroups)
		})
	}
}

func TestPrepareAndDiscardSpareTheOnlyCopy(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		check(t, a.cache.Set(a.ctx, 1, product{1, 100, 1}))
		ctx, tx := a.client.Begin(a.ctx)
		check(t, a.cache.Delete(ctx, 1))
		check(t, a.cache.Bump(ctx, "all"))
		check(t, tx.Prepare(ctx))
		tx.Discard()
		b.want(1, 100)
		wantErrNaming(t, tx.Prepare(ctx), "after Commit or Discard")
	}, noLoader, inGroups)
}

func TestASilentRedisLeavesTheCommitItsTime(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 100)
		a.proxy.Blackhole()
		hurried := a.within(100 * time.Millisecond)
		check(t, f.updating(hurried, 1, 200, func() { check(t, hurried.ctx.Err()) }))
		equal(t, "logged", a.logs.contains("has not confirmed an announcement"), true)
		a.proxy.Cut()
		f.heal()
		b.wantAnnounced(1, false)
		f.wantAll(1, 200)
	})
}

func TestAStrictUpdateSaysThatItIsNotConfirmed(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		wantErr(t, f.updating(a, 1, 200, func() { a.proxy.Refuse() }), tiered.ErrDeferred)
		f.heal()
		a.want(1, 200)
	}, maxStaleness(shortBound), func(c *config) { c.Cache.Strict = true })
}

func TestShutdownWaitsForAnUpdateUnderWay(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		var closing *future[struct{}]
		check(t, f.updating(a, 1, 200, func() {
			closing = laterErr(t, func() error { return a.client.Shutdown(a.ctx) })
			time.Sleep(time.Second)
		}))
		closing.must()
		b.wantAnnounced(1, false)
		wantErr(t, f.updating(a, 1, 300, func() { t.Error("it committed with no way to invalidate") }), tiered.ErrClosed)
	})
}

func TestAnAnnouncementThatAFailoverLostIsRepeated(t *testing.T) {
	t.Parallel()
	pair := namedPair(t)
	f := newFleet(t, pair, 2, maxStaleness(shortBound), primaryLoaders)
	a, b := f.pair()
	f.share(1, 100)
	ctx, tx := a.client.Begin(a.ctx)
	defer tx.Discard()
	check(t, a.cache.Invalidate(ctx, 1, 2))
	pair.undo(func() { check(t, tx.Prepare(ctx)) })
	a.awaitRepeats()
	f.heal()
	b.wantAnnounced(1, true)
	f.wantBoundAfterUntoldCommit(b, 1, 200)
	check(t, tx.Commit(ctx))
	b.wantAnnounced(1, false)
}

func TestIntentsOnAClusterWithKeyCopies(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testbed.RunCluster(t, false), 2, maxStaleness(shortBound), primaryLoaders, inGroups, func(c *config) { c.Cache.Copies = 2 })
	a, b := f.pair()
	ids := f.cacheAll(scattered)
	check(t, f.updating(a, 1, 300, func() { f.wantBoundAfterUntoldCommit(b, 1, 200) }))
	ctx, tx := a.client.Begin(a.ctx)
	defer tx.Discard()
	check(t, a.cache.Clear(ctx))
	check(t, tx.Prepare(ctx))
	for _, id := range ids {
		b.wantAnnounced(id, true)
	}
	f.wantBoundAfterUntoldCommit(b, 2, 200)
	check(t, tx.Commit(ctx))
	for _, id := range ids {
		b.wantAnnounced(id, false)
	}
}
