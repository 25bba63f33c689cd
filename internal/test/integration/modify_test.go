package integration_test

import (
	"context"
	"errors"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/internal/test/piped"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func addOne(p product, _ bool) (product, error) {
	p.Price++
	return p, nil
}

// renewal is a change that makes nothing of a session which is gone.
func renewal(p product, found bool) (product, error) {
	if !found {
		return p, tiered.ErrMiss
	}
	return addOne(p, found)
}

var logouts = map[string]func(*instance) error{
	"Delete": func(in *instance) error { return in.cache.Delete(in.ctx, 1) },
	"Bump":   func(in *instance) error { return in.cache.Bump(in.ctx, "odd") },
}

func TestConcurrentModifiesAreAllKept(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		var requests errgroup.Group
		for n := range 8 {
			in := f.instances[n%2].as("acme")
			requests.Go(func() (err error) {
				for range 25 {
					err = errors.Join(err, in.cache.Modify(in.ctx, 1, addOne))
				}
				return err
			})
		}
		check(t, requests.Wait())
		a, b := f.instances[0].as("acme"), f.instances[1].as("acme")
		f.settle()
		b.want(1, 200)
		check(t, a.cache.Modify(a.ctx, 1, addOne))
		f.settle()
		b.want(1, 201)
		b.as("other").wantMiss(1)
	}, noLoader, unversioned, tenanted)
}

func TestNoRenewalUndoesALogout(t *testing.T) {
	for name, logOut := range logouts {
		t.Run(name, func(t *testing.T) {
			onEach(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				logIn := func() { check(t, a.cache.Set(a.ctx, 1, product{ID: 1})) }
				wantOut := func() {
					t.Helper()
					f.heal()
					b.wantMiss(1)
					wantErr(t, b.cache.Touch(b.ctx, 1), tiered.ErrMiss)
					wantErr(t, b.cache.Modify(b.ctx, 1, renewal), tiered.ErrMiss)
				}

				logIn()
				_ = b.cache.Modify(b.ctx, 1, func(p product, found bool) (product, error) {
					if found {
						check(t, logOut(a))
					}
					return renewal(p, found)
				})
				wantOut()

				logIn()
				time.Sleep(20 * time.Millisecond)
				hold := b.proxy.HoldRequests(testbed.Is("touch"))
				touching := laterErr(t, func() error { return b.cache.Touch(b.ctx, 1) })
				await(t, "the Touch", hold.Reached)
				check(t, logOut(a))
				hold.Release()
				_, _ = touching.result()
				wantOut()

				logIn()
				piped.Tick() // or on a fake clock the logout would be no later than the login
				a.proxy.Refuse()
				wantErr(t, logOut(a), tiered.ErrDeferred)
				time.Sleep(20 * time.Millisecond)
				check(t, b.cache.Modify(b.ctx, 1, renewal))
				time.Sleep(20 * time.Millisecond)
				check(t, b.cache.Touch(b.ctx, 1))
				wantOut()
			}, noLoader, unversioned, inGroups, func(c *config) { c.Cache.TTL = 15 * time.Second })
		})
	}
}

func TestTouchAndModifyExtendTheValueAndItsTokens(t *testing.T) {
	const ttl = 5 * time.Minute
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		check(t, a.cache.Set(a.ctx, 1, product{1, 100, 1}))
		for range 3 {
			time.Sleep(ttl - time.Second)
			check(t, b.cache.Touch(b.ctx, 1))
			time.Sleep(ttl - time.Second)
			check(t, b.cache.Modify(b.ctx, 1, renewal))
		}
		a.want(1, 103)
		outlast(ttl)
		wantErr(t, b.cache.Touch(b.ctx, 1), tiered.ErrMiss)
	}, noLoader, inGroups, func(c *config) { c.Cache.TTL, c.Cache.LocalTTL = ttl, time.Second })
}

func TestAModifyThatFailsDeletesNothingAndIsNotMadeTwice(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		check(t, a.cache.Set(a.ctx, 1, product{1, 100, 5}))
		b.want(1, 100)
		wantErrNaming(t, a.cache.Modify(a.ctx, 1, func(product, bool) (product, error) { return product{1, 0, 4}, nil }), "version 4", "unchanged")

		a.proxy.Refuse()
		wantErrNaming(t, a.cache.Modify(a.ctx, 1, func(p product, _ bool) (product, error) {
			t.Error("change was called without Redis")
			return p, nil
		}), "unchanged")
		wantErrNaming(t, a.cache.Touch(a.ctx, 1), "unchanged")
		f.heal()
		f.wantAll(1, 100)

		hold := a.proxy.HoldReplies(testbed.Is("write"))
		modifying := laterErr(t, func() error { return a.cache.Modify(a.ctx, 1, addOne) })
		await(t, "the swap", hold.Reached)
		a.proxy.Cut()
		hold.Release()
		wantErrNaming(t, errOf(modifying.result()), "may or may not")
		f.heal()
		f.wantAll(1, 101)
	}, noLoader)
}

func TestModifyRefusesWhatItCannotKeepSafe(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		wantErrNaming(t, a.cache.Modify(a.ctx, 1, addOne), "no loader")
		wantErrNaming(t, a.cache.Touch(a.ctx, 1), "no loader")

		sums := newCache(a, lasting(tiered.CacheOptions[int, float64]{Name: "sums"}))
		check(t, sums.Set(a.ctx, 1, 5))
		wantErrNaming(t, sums.Modify(a.ctx, 1, func(float64, bool) (float64, error) { return math.NaN(), nil }), "cannot encode")
		wantEntry(a, sums, 1, 5, viaRedis)
		wantErrNaming(t, sums.Modify(a.ctx, 1, func(n float64, _ bool) (float64, error) { return n, sums.Set(a.ctx, 1, n) }), "100 tries")
		ctx, tx := a.client.Begin(a.ctx)
		defer tx.Discard()
		check(t, sums.Delete(ctx, 1))
		wantErrNaming(t, sums.Modify(ctx, 1, func(n float64, _ bool) (float64, error) { return n, nil }), "Tx holds")
	})
}

func TestModifyDropsDependentsAndTouchDoesNot(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		page := newCache(b, lasting(tiered.CacheOptions[int, int]{Name: "page", Load: func(ctx context.Context, id int) (int, error) {
			p, err := b.cache.Get(ctx, id)
			return p.Price, err
		}}))
		check(t, a.cache.Modify(a.ctx, 1, addOne))
		f.settle()
		wantEntry(b, page, 1, 1, viaOrigin)
		time.Sleep(time.Minute)
		check(t, a.cache.Touch(a.ctx, 1))
		b.client.SetMode(tiered.ModeNoLocal)
		wantEntry(b, page, 1, 1, viaRedis)
		check(t, a.cache.Modify(a.ctx, 1, addOne))
		wantEntry(b, page, 1, 2, viaOrigin)
	}, noLoader)
}

func TestAFailoverUndoesNoModifyInSilence(t *testing.T) {
	t.Parallel()
	pair := namedPair(t)
	f := newFleet(t, pair, 2, noLoader, unversioned, maxStaleness(shortBound))
	a, b := f.pair()
	check(t, a.cache.SetMany(a.ctx, map[int]product{1: {}, 2: {}}))
	check(t, a.cache.Modify(a.ctx, 2, renewal))
	pair.undo(func() { check(t, a.cache.Modify(a.ctx, 1, renewal)) })
	a.awaitRepeats()
	f.heal()
	b.wantMiss(1)
	b.want(2, 1)
}

func TestModifyAndTouchFindMovedTokens(t *testing.T) {
	cluster, f := onlyCopyOnCluster(t)
	a, _ := f.pair()
	a.setScattered()
	gatherScattered(t, cluster, 0)
	fresh := f.add()
	for id := range scattered {
		check(t, fresh.cache.Touch(fresh.ctx, id))
		check(t, fresh.cache.Modify(fresh.ctx, id, renewal))
		fresh.want(id, 101)
	}
	check(t, fresh.cache.Clear(fresh.ctx))
	for id := range scattered {
		wantErr(t, fresh.cache.Modify(fresh.ctx, id, renewal), tiered.ErrMiss)
	}
}

func TestUpdateModifyAndTouchNeedNoMoreThanTheReleasesACL(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	acl, err := os.ReadFile("../compat/testdata/9bf8be6.acl")
	check(t, err)
	rules, _, _ := strings.Cut(strings.TrimPrefix(string(acl), "ACL SETUSER shop "), "\n")
	setUser(t, server, rules)
	f := newFleet(t, server, 2, noLoader, asUser, func(c *config) { c.Cache.TTL = 10 * time.Second })
	a, b := f.pair()
	check(t, f.updating(a, 1, 0, func() { b.wantAnnounced(1, true) }))
	b.wantAnnounced(1, false)
	check(t, a.cache.Modify(a.ctx, 2, addOne))
	time.Sleep(20 * time.Millisecond)
	check(t, a.cache.Touch(a.ctx, 2))
	b.want(2, 1)
}
