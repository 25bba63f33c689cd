package integration_test

// Faults that users of similar libraries have met. Those about values, batches and topologies are in their own files.

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestWritesAroundACutSubscriptionAreBothSeen(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 100)
		f.share(2, 200)
		hold := b.proxy.HoldRequests(testbed.Is("subscribe"))
		b.proxy.CutSubscriptions()
		await(t, "B to subscribe again", hold.Reached)
		f.update(a, 1, 101)
		hold.Release()
		b.settle()
		b.want(1, 101)
		b.want(2, 200)
		f.update(a, 2, 201)
		f.wantAll(2, 201)
	})
}

func TestReconnectThatMissedNothingKeepsLocalCopies(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		_, b := f.pair()
		f.share(1, 100)
		hold := b.proxy.HoldRequests(testbed.Is("subscribe"))
		b.proxy.CutSubscriptions()
		await(t, "B to subscribe again", hold.Reached)
		hold.Release()
		b.settle()
		b.want(1, 100, viaLocal)
	})
}

func TestCallerWhoCancelsLeavesTheLoadToOthers(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(1, 4900)
		g := f.origin.gateNext()
		ctx, cancel := context.WithCancel(a.ctx)
		first := later(t, func() (product, error) { return a.cache.Get(ctx, 1) })
		g.wait()
		second := a.joinGet(1)
		cancel()
		wantErr(t, errOf(first.result()), context.Canceled)
		g.open()
		equal(t, "price", second.must().Value.Price, 4900)
		equal(t, "loads", f.origin.loads(), 1)
	})
}

func TestFailedLoadReachesEveryCallerAndIsNotCached(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end  func() error
		says []string
	}{
		"error":  {func() error { return errOriginDown }, []string{errOriginDown.Error()}},
		"panic":  {func() error { panic("out of cheese") }, []string{"out of cheese", "races_test.go"}},
		"Goexit": {func() error { runtime.Goexit(); return nil }, []string{"Goexit", "races_test.go"}},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				f.origin.commit(1, 4900)
				g := newGate(t)
				failing := func(ctx context.Context, _ int) (product, error) { return product{}, errors.Join(g.pass(ctx), c.end()) }
				first := later(t, func() (product, error) { return a.cache.GetOrLoad(a.ctx, 1, failing) })
				g.wait()
				var others []*future[tiered.Entry[product]]
				for range 9 {
					others = append(others, a.joinGet(1))
				}
				g.open()
				wantErrNaming(t, errOf(first.result()), c.says...)
				for _, other := range others {
					wantErrNaming(t, errOf(other.result()), c.says...)
				}
				// With one slot and no end to MaxWait, these hang unless the slot and the lease were freed.
				equal(t, "price", a.getLater(1).must().Value.Price, 4900)
				b.want(1, 4900, viaRedis)
				equal(t, "LoadErrors", a.cache.Stats().LoadErrors, 1)
			}, maxWait(time.Hour), func(c *config) { c.Cache.MaxLoads = 1 })
		})
	}
}

func TestReadAfterAWriteDoesNotJoinAnOlderLoad(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		for id, writer := range f.instances {
			f.origin.commit(id, 4900)
			finish := f.slowRead(a, id)
			change(writer, id, 5900)
			a.want(id, 5900)
			finish()
			a.want(id, 5900)
			b.want(id, 5900, viaRedis)
		}
	})
}

// Here the older load ends first, while the newer one is still under way.
func TestOlderLoadDoesNotAnswerAReadThatFollowsAWrite(t *testing.T) {
	forWrites(t, slices.Concat(keyWrites[:2], groupWrites), func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		old := f.origin.gateNext()
		defer a.getLater(1).must()
		old.wait()
		change(b, 1, 5900)
		finishNew := f.slowRead(a, 1)
		a.throughFill(old.open)
		waiting := b.getLater(1)
		equal(t, "price", finishNew().Value.Price, 5900)
		equal(t, "price on B", waiting.must().Value.Price, 5900)
		f.wantAll(1, 5900)
	})
}

func TestLateRedisReplyIsKeptNowhere(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		id := 0
		for _, writer := range f.instances {
			for _, command := range []string{"mget", "lease", "fill"} {
				id++
				f.origin.commit(id, 4900)
				if command == "mget" {
					a.get(id)
				}
				var held atomic.Bool // a Set may send an MGET too, for tokens that are known to last
				hold := b.proxy.HoldReplies(func(c testbed.Command) bool { return testbed.Is(command)(c) && !held.Swap(true) })
				read := b.getLater(id)
				await(t, command, hold.Reached)
				change(writer, id, 5900)
				b.settle()
				hold.Release()
				read.must()
				b.want(id, 5900)
				a.settle()
				a.want(id, 5900)
			}
		}
	})
}

func TestReadDoesNotShareACommandSentBeforeItBegan(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		a.get(1)
		var held atomic.Bool
		hold := b.proxy.HoldReplies(func(c testbed.Command) bool { return c[0] == "mget" && !held.Swap(true) })
		early := b.getLater(1)
		await(t, "the first read", hold.Reached)
		f.update(a, 1, 5900)
		b.want(1, 5900)
		hold.Release()
		equal(t, "price read before the write", early.must().Value.Price, 4900)
	}, admit(tiered.AdmitNone))
}

func TestLateRefreshIsKeptNowhere(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		const ttl = 20 * time.Millisecond
		a, b := f.pair()
		f.origin.commit(1, 4900)
		f.add(func(c *config) { c.Cache.TTL = ttl }).get(1)
		outlast(ttl)
		g := f.origin.gateNext()
		equal(t, "Expired", b.get(1).Expired, true)
		g.wait()
		change(a, 1, 5900)
		b.settle()
		b.throughFill(g.open)
		f.wantAll(1, 5900)
	}, func(c *config) { c.Cache.StaleWhileRevalidate = time.Hour })
}

func TestLocalCopyEndsWithItsValueInRedis(t *testing.T) {
	const ttl = 300 * time.Millisecond
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		a.get(1)
		time.Sleep(2 * ttl / 3)
		if b.get(1).Source == viaOrigin { // the machine stalled, and B's value has a whole TTL
			time.Sleep(2 * ttl / 3)
		}
		outlast(ttl / 3)
		b.want(1, 4900, viaOrigin)
	}, func(c *config) { c.Cache.TTL, c.Cache.Jitter, c.Cache.LocalTTL = ttl, -1, time.Minute })
}

// smallTier gives an instance room for a few hundred local copies.
func smallTier(c *config) { c.Options.LocalBytes = 512 << 10 }

// floodTier keeps offering local copies of another cache to in's tier.
func floodTier(in *instance) {
	junk := newCache(in, lasting(tiered.CacheOptions[int, string]{Name: "junk", LoadMany: func(_ context.Context, ids []int) (map[int]string, error) {
		values := map[int]string{}
		for _, id := range ids {
			values[id] = fmt.Sprintf("%2000d", id)
		}
		return values, nil
	}}))
	keys := make([]int, 200)
	for n := range keys {
		keys[n] = n
	}
	check(in.t, junk.Warm(in.ctx, slices.Values(keys)))
	keepBusy(in.t, func(n int) { _, _ = junk.Get(in.ctx, n%len(keys)) })
}

func TestSecondSetWins(t *testing.T) {
	t.Parallel()
	for name, tweaks := range map[string][]tweak{
		"versioned": nil, "unversioned": {unversioned, noLoader}, "full tier": {smallTier},
	} {
		t.Run(name, func(t *testing.T) {
			a := newFleet(t, testbed.RunServer(t), 1, tweaks...).instances[0]
			if name == "full tier" {
				floodTier(a)
			}
			for id := range 1000 {
				check(t, a.cache.Set(a.ctx, id, product{id, 100, 1}))
				if id%2 == 1 {
					a.want(id, 100, viaRedis)
				}
				check(t, a.cache.Set(a.ctx, id, product{id, 200, 2}))
				a.want(id, 200, viaRedis)
			}
		})
	}
}

func TestReaderInALoopEndsWithADelayedWrite(t *testing.T) {
	// The reader never rests, which would stop a fake clock.
	forWritesOn(t, onEachInRealTime, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		f.share(1, 4900)
		keepBusy(t, func(int) { _, _ = b.cache.Get(b.ctx, 1); runtime.Gosched() })
		a.proxy.Delay(20 * time.Millisecond)
		change(a, 1, 5900)
		b.settle()
		b.want(1, 5900)
	})
}

func TestDeletedValueNeverComesBackToAFloodedTier(t *testing.T) {
	// The flood never rests, which would stop a fake clock.
	onEachInRealTime(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		floodTier(a)
		for n := range 100 {
			check(t, a.cache.Set(a.ctx, 1, product{Price: n}))
			a.want(1, n)
			check(t, a.cache.Delete(a.ctx, 1))
			for range 3 {
				wantErr(t, errOf(a.cache.Get(a.ctx, 1)), tiered.ErrMiss)
			}
		}
	}, smallTier, unversioned, noLoader)
}

func TestOwnLateMessagesUndoNothing(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		for n := range 50 {
			hold := a.proxy.HoldMessages()
			check(t, a.cache.Delete(a.ctx, 1))
			check(t, a.cache.Set(a.ctx, 1, product{Price: n}))
			a.want(1, n)
			hold.Release()
			a.settle()
			a.want(1, n, viaLocal)
		}
	}, unversioned, noLoader)
}

func TestCloseIsSafeBesideEveryMethod(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		ctx, c, ids := a.ctx, a.cache, f.origin.seed(4, 4900)
		calls := []func(id int) error{
			func(id int) error { return errOf(c.Get(ctx, id)) },
			func(id int) error { return errOf(c.GetEntry(ctx, id)) },
			func(id int) error { return errOf(c.GetAtLeast(ctx, id, 1)) },
			func(id int) error { return errOf(c.GetOrLoad(ctx, id, f.origin.load)) },
			func(int) error { return errOf(c.GetMany(ctx, ids)) },
			func(int) error { return c.Warm(ctx, slices.Values(ids)) },
			func(id int) error { return c.MarkDeleted(ctx, 10+id, 1) },
			func(int) error { return a.client.DropTenant(ctx, "acme") },
			func(int) error { return a.client.WaitConnected(ctx) },
			func(id int) error {
				a.client.SetMode(tiered.Mode(id % 3))
				a.client.Observe(tiered.Hooks{})()
				_, _ = a.client.Inspect(ctx, "product", "", "1") // it reports that Redis is out of reach
				_, _, _ = a.client.Stats(), c.HotKeys(3), a.client.HotKeys("product", 3)
				return nil
			},
		}
		for _, w := range allWrites {
			calls = append(calls, func(id int) error { return w.write(a, product{id, 4900, 1}) })
		}
		var begun, ended sync.WaitGroup
		var closed atomic.Bool
		for n, call := range calls {
			begun.Add(1)
			ended.Go(func() {
				for round, last := 0, false; !last; round++ {
					last = closed.Load()
					if err := call(round % len(ids)); err != nil && !errors.Is(err, tiered.ErrClosed) && !errors.Is(err, tiered.ErrDeferred) && !errors.Is(err, tiered.ErrDropped) {
						t.Errorf("call %d: %v", n, err)
					}
					if round == 2 {
						begun.Done()
					}
					time.Sleep(time.Millisecond) // those that do no I/O would starve the rest
				}
			})
		}
		begun.Wait()
		first, second := laterErr(t, a.client.Close), laterErr(t, a.client.Close)
		equal(t, "what the two calls of Close say", errOf(first.result()), errOf(second.result()))
		closed.Store(true)
		laterErr(t, func() error { ended.Wait(); return nil }).must()

		wantErr(t, c.Delete(ctx, 1), tiered.ErrClosed)
		f.origin.commit(1, 5900)
		a.want(1, 5900, viaOrigin)
		check(t, a.rdb.Ping(ctx).Err())
	}, inGroups, maxWait(20*time.Millisecond))
}

func TestLoadersThatReadTheCacheDoNotRunOutOfSlots(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		var depth *tiered.Cache[int, int]
		depth = newCache(a, tiered.CacheOptions[int, int]{
			Name: "depth", MaxLoads: 4, LoadTimeout: patience,
			Load: func(ctx context.Context, n int) (int, error) {
				if n%1000 == 0 {
					return 0, nil
				}
				below, err := depth.Get(ctx, n-1)
				return below + 1, err
			},
		})
		// More chains than slots, and some that run into each other.
		reads := map[int]*future[int]{}
		for _, n := range []int{100, 60, 30, 1010, 2010, 3010, 4010, 5010} {
			reads[n] = later(t, func() (int, error) { return depth.Get(a.ctx, n) })
		}
		for n, read := range reads {
			equal(t, "depth", read.must(), n%1000)
		}
	})
}

func TestLoaderThatReadsItsOwnKeyGetsAnError(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		wantErrNaming(t, errOf(a.cache.GetOrLoad(a.ctx, 1, a.cache.Get)), "own key", recordKey(1))
	})
}

func TestHotAbsentKeyCostsOneLoadAndAppearsWhenMade(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		for range 10 {
			b.wantNotFound(1)
		}
		sent := b.trafficOf(func() {
			for range 90 {
				b.wantNotFound(1, viaLocal)
			}
		})
		a.wantNotFound(1, viaRedis)
		equal(t, "commands", len(sent.commands), 0)
		equal(t, "loads", f.origin.loads(), 1)
		change(a, 1, 4900)
		f.wantAll(1, 4900)
	}, admit(tiered.AdmitHot))
}

func TestFillsAreNotPublished(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		ids := f.origin.seed(1000, 4900)
		for _, id := range ids[:100] {
			a.want(id, 4900, viaOrigin)
		}
		check(t, errOf(a.cache.GetMany(a.ctx, ids)))
		f.update(a, 1, 5900)
		b.settle()
		equal(t, "messages, the one write's included", b.proxy.Counts().Messages, 1)
	})
}

func TestCachingResumesWheneverRedisComesUp(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	server.Kill()
	f := newFleet(t, server, 0, maxStaleness(200*time.Millisecond), redisTimeout(time.Second))
	a, b := f.start(), f.start()
	for id := range 2 {
		f.origin.commit(id, 4900)
		a.want(id, 4900, viaOrigin)
		b.want(id, 4900, viaOrigin)

		check(t, server.Restart())
		fresh := 100 * (id + 1)
		testbed.Eventually(t, "the instances to share a value", func() bool {
			fresh++
			f.origin.commit(fresh, 1)
			a.get(fresh)
			return b.get(fresh).Source == viaRedis
		})
		f.settle()
		heard := b.proxy.Counts().Messages
		// For up to a second after an outage go-redis refuses to dial, so a write that needs another connection is deferred.
		if err := a.cache.Invalidate(a.ctx, id, f.origin.commit(id, 5900).Version); !errors.Is(err, tiered.ErrDeferred) {
			check(t, err)
		}
		testbed.Eventually(t, "the write to be confirmed", func() bool { return a.client.Stats().Outbox == 0 })
		f.wantAll(id, 5900)
		testbed.Eventually(t, "B to get the message", func() bool { return b.proxy.Counts().Messages > heard })
		server.Kill()
	}
}
