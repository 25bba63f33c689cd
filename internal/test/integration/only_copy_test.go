package integration_test

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// A cache with no loader holds the only copy of its values.

func onlyCopy(c *config) {
	noLoader(c)
	c.Cache.Admit = tiered.AdmitNone
}

func (in *instance) wantMiss(id int) {
	in.t.Helper()
	if got, err := in.cache.GetEntry(in.ctx, id); !errors.Is(err, tiered.ErrMiss) || got.Offline {
		in.t.Fatalf("product %d: got %+v, %v; want ErrMiss from Redis", id, got, err)
	}
}

// abandon has a write give up with its command still on the way, and its retries kept out. deliver lets that command
// reach Redis, and then the retries.
func (in *instance) abandon(script string, write func(*instance) error) (deliver func()) {
	in.t.Helper()
	var taken atomic.Bool
	first := in.proxy.HoldRequests(func(c testbed.Command) bool { return c.Script() == script && !taken.Swap(true) })
	call := laterErr(in.t, func() error { return write(in.within(300 * time.Millisecond)) })
	await(in.t, "the write", first.Reached)
	retries := in.proxy.HoldRequests(testbed.Is(script))
	wantErr(in.t, errOf(call.result()), tiered.ErrDeferred)
	return func() {
		in.t.Helper()
		landed := in.proxy.HoldReplies(testbed.Is(script))
		first.Release()
		retries.Release()
		await(in.t, "the late write", landed.Reached)
		landed.Release()
		testbed.Eventually(in.t, "the outbox to empty", func() bool { return in.client.Stats().Outbox == 0 })
	}
}

// warmScripts has Redis learn the scripts of every write, so that a held command is one that would run.
func (in *instance) warmScripts() {
	check(in.t, in.cache.Clear(in.ctx))
	check(in.t, in.cache.Delete(in.ctx, -1))
	check(in.t, in.cache.Set(in.ctx, -1, product{}))
}

// The Set's connection breaks long before its deadline, so no clock can tell Redis that it has been given up.
func TestSetWhoseConnectionBrokeUndoesNoLaterWrite(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		write func(*instance) error
		price int // that is left; zero for none
	}{
		"Delete": {write: func(in *instance) error { return in.cache.Delete(in.ctx, 1) }},
		"Delete, evicted": {write: func(in *instance) error {
			return errors.Join(in.cache.Delete(in.ctx, 1), in.rdb.Del(in.ctx, recordKey(1)).Err())
		}},
		"Invalidate": {write: func(in *instance) error { return in.cache.Invalidate(in.ctx, 1, 1) }},
		"Bump":       {write: func(in *instance) error { return in.cache.Bump(in.ctx, "all") }},
		"Clear":      {write: func(in *instance) error { return in.cache.Clear(in.ctx) }},
		"Set":        {func(in *instance) error { return in.cache.Set(in.ctx, 1, product{Price: 2}) }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				a.warmScripts()
				var late atomic.Pointer[testbed.Command]
				held := a.proxy.HoldRequests(func(c testbed.Command) bool { return c.Script() == "write" && late.CompareAndSwap(nil, &c) })
				set := laterErr(t, func() error { return a.cache.Set(a.ctx, 1, product{Price: 1}) })
				await(t, "the Set", held.Reached)
				a.proxy.Refuse()
				wantErr(t, errOf(set.result()), tiered.ErrDeferred)
				outlast(0) // or on a fake clock both writes would be of one instant

				check(t, c.write(b))
				var words []any
				for _, word := range *late.Load() {
					words = append(words, word)
				}
				check(t, f.admin.Do(t.Context(), words...).Err())
				for range 2 { // before the outbox has retried, and after
					if c.price == 0 {
						b.wantMiss(1)
					} else {
						b.want(1, c.price)
					}
					f.heal()
				}
			}, onlyCopy, unversioned, inGroups)
		})
	}
}

func TestDeferredWriteUndoesNoLaterSet(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*instance) error{
		"Set":         func(in *instance) error { return in.cache.Set(in.ctx, 1, product{1, 1, 1}) },
		"Delete":      func(in *instance) error { return in.cache.Delete(in.ctx, 1) },
		"Invalidate":  func(in *instance) error { return in.cache.Invalidate(in.ctx, 1, 1) },
		"MarkDeleted": func(in *instance) error { return in.cache.MarkDeleted(in.ctx, 1, 1) },
	} {
		for versions, tweak := range map[string]tweak{"with Version": func(*config) {}, "without": unversioned} {
			t.Run(name+", "+versions, func(t *testing.T) {
				onEach(t, 2, func(t *testing.T, f *fleet) {
					a, b := f.pair()
					a.warmScripts()
					deliver := a.abandon("write", write)
					check(t, b.cache.Set(b.ctx, 1, product{1, 2, 2}))
					deliver()
					f.wantAll(1, 2)
				}, onlyCopy, tweak)
			})
		}
	}
}

func TestDeferredDeleteStillUndoesAnEarlierSet(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		a.warmScripts()
		check(t, b.cache.Set(b.ctx, 1, product{1, 1, 5}))
		deliver := a.abandon("write", func(in *instance) error { return in.cache.Delete(in.ctx, 1) })
		check(t, b.cache.Set(b.ctx, 1, product{1, 1, 4})) // later, but it stores nothing
		deliver()
		b.wantMiss(1)
	}, onlyCopy)
}

func TestDeferredSetOfALowerVersionSparesAnEarlierOne(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		check(t, b.cache.Set(b.ctx, 1, product{1, 2, 2}))
		a.proxy.Refuse()
		wantErr(t, a.cache.Set(a.ctx, 1, product{1, 1, 1}), tiered.ErrDeferred)
		f.heal()
		f.wantAll(1, 2)
	}, onlyCopy)
}

func TestSetsThatAreRepeatedThroughAnOutageAreAllThere(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		heal := a.proxy.Blackhole()
		var deferred, done sync.WaitGroup
		for id := range 50 {
			deferred.Add(1)
			done.Go(func() {
				tried := sync.OnceFunc(deferred.Done)
				for a.cache.Set(a.ctx, id, product{Price: 1}) != nil && a.ctx.Err() == nil {
					tried()
				}
			})
		}
		deferred.Wait()
		heal()
		done.Wait()
		f.heal()
		for id := range 50 {
			a.want(id, 1)
			b.want(id, 1)
		}
	}, onlyCopy, unversioned, func(c *config) {
		if c.Index == 0 {
			c.Options.RedisTimeout = 0 // the default
		}
	})
}

func TestSetIsReadAtOnceThoughAnOlderWriteIsDeferred(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		heal := a.proxy.Refuse()
		wantErr(t, a.cache.Delete(a.ctx, 1), tiered.ErrDeferred)
		time.Sleep(time.Millisecond) // the outbox has tried once, and pauses
		heal()
		equal(t, "deferred writes", a.client.Stats().Outbox, 1)
		check(t, a.cache.Set(a.ctx, 1, product{Price: 1}))
		a.want(1, 1)
		f.heal()
		a.want(1, 1)
	}, onlyCopy, unversioned)
}

func TestSetIsNotConfirmedAheadOfItsInstancesDeferredBump(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		a.warmScripts()
		deliver := a.abandon("token", func(in *instance) error { return in.cache.Clear(in.ctx) })
		if err := a.cache.Set(a.within(50*time.Millisecond).ctx, 1, product{Price: 1}); err == nil {
			t.Error("a Set that the Clear will undo returned nil")
		}
		deliver()
		check(t, a.cache.Set(a.ctx, 1, product{Price: 2}))
		f.heal()
		a.want(1, 2)
	}, onlyCopy, unversioned)
}

func TestManySetsOfOneKeyAllSucceed(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		var all sync.WaitGroup
		for n := range 100 {
			all.Go(func() {
				in := f.instances[n%2]
				if err := errors.Join(in.cache.Set(in.ctx, 1, product{1, n, int64(n)}), in.cache.Set(in.ctx, 2, product{Price: 7})); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		f.wantAll(1, 99)
		f.wantAll(2, 7)
	}, onlyCopy)
}

func TestEvictionIsNotTakenForALoss(t *testing.T) {
	t.Parallel()
	const writers, calls, each = 200, 2, 256
	server := testbed.RunServer(t, "--maxmemory", "16mb", "--maxmemory-policy", "volatile-lru")
	f := newFleet(t, server, 1, maxStaleness(shortBound), func(c *config) { c.Client.Proxy = nil })
	a := f.instances[0]
	long := newCache(a, tiered.CacheOptions[string, int]{Name: "long"})
	var all sync.WaitGroup
	for writer := range writers {
		all.Go(func() {
			for call := range calls {
				keys := make([]string, each)
				for i := range keys {
					keys[i] = strings.Repeat("k", 440) + strconv.Itoa((writer*calls+call)*each+i)
				}
				if err := long.DeleteMany(a.ctx, keys); err != nil {
					t.Error(err)
				}
				if writer%10 == 0 { // Redis does this by itself, but not at every run
					f.admin.Del(t.Context(), append(f.admin.Keys(t.Context(), "shop:#witness:*").Val(), "none")...)
				}
			}
		})
	}
	all.Wait()
	testbed.Eventually(t, "the repeats to end", func() bool { return a.client.Stats().Outbox == 0 })
	f.wantNoClear()
	equal(t, "whether a loss is logged", a.logs.contains("has lost"), false)
	if repeated := a.client.Stats().RepairedWrites; repeated == 0 || repeated > writers*calls*each {
		t.Errorf("%d deletions were repeated %d times", writers*calls*each, repeated)
	}
}

func TestSetSaysWhenTheOnlyCopyIsNotStored(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	a := newFleet(t, server, 1).instances[0]
	carts := newCache(a, tiered.CacheOptions[int, string]{Name: "cart"})
	check(t, carts.Set(a.ctx, 1, "old"))
	wantErrNaming(t, carts.Set(a.ctx, 1, strings.Repeat("x", 9<<20)), "MaxValueBytes")
	wantErr(t, errOf(carts.Get(a.ctx, 1)), tiered.ErrMiss)

	check(t, carts.Set(a.ctx, 1, "old"))
	check(t, server.Admin().ConfigSet(a.ctx, "maxmemory", "1").Err())
	wantErrNaming(t, carts.SetMany(a.ctx, map[int]string{1: "new", 2: "new"}), "could not be stored", "OOM")
	wantErr(t, errOf(carts.Get(a.ctx, 1)), tiered.ErrMiss)
	check(t, a.cache.Set(a.ctx, 1, product{1, 1, 1})) // its loader will bring it back
}

func TestTTLOfTheOnlyCopyIsADeadline(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		const ttl = 12 * time.Hour
		a := f.instances[0]
		for id := range 20 {
			check(t, a.cache.Set(a.ctx, id, product{}))
			if left := a.inspect(id).Redis.ExpiresIn; left > ttl || left < ttl-patience {
				t.Fatalf("a value with a TTL of %v expires in %v", ttl, left)
			}
		}
	}, onlyCopy, func(c *config) { c.Cache.TTL = 12 * time.Hour })
}

func TestTxStoresItsValuesAfterItsInvalidations(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		ctx, tx := a.client.Begin(a.ctx)
		check(t, errors.Join(
			a.cache.Set(ctx, 1, product{Price: 1}), a.cache.Set(ctx, 3, product{Price: 1}), a.cache.Bump(ctx, "odd"),
			a.cache.Delete(ctx, 2), a.cache.Set(ctx, 2, product{Price: 2}), a.cache.Set(ctx, 3, product{Price: 3}),
			a.cache.Set(ctx, 4, product{Price: 4}), a.cache.Delete(ctx, 4), tx.Commit(a.ctx),
		))
		a.wantMiss(1)
		a.want(2, 2)
		a.want(3, 3)
		a.wantMiss(4)
	}, onlyCopy, unversioned, inGroups)
}

func TestInnerTxDeletesNoValueThatItOnlySet(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		check(t, a.cache.Set(a.ctx, 1, product{Price: 1}))
		ctx, outer := a.client.Begin(a.ctx)
		ctx, inner := a.client.Begin(ctx)
		check(t, errors.Join(a.cache.Set(ctx, 1, product{Price: 2}), a.cache.Set(ctx, 1, product{Price: 3}), inner.Commit(ctx)))
		outer.Discard()
		a.want(1, 1)
	}, onlyCopy, unversioned)
}
