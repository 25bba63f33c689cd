package integration_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func maxLoads(n int) tweak           { return func(c *config) { c.Cache.MaxLoads = n } }
func staleWhileRevalidate(c *config) { c.Cache.StaleWhileRevalidate = time.Hour }
func staleIfError(c *config)         { c.Cache.StaleIfError = time.Hour }

// expire leaves key 1 in Redis at 4900, past its TTL, and the origin at 5900. An instance of its own stores it,
// so that what the others store does not expire.
func (f *fleet) expire(tweaks ...tweak) {
	f.t.Helper()
	brief := f.add(append(tweaks, func(c *config) { c.Cache.TTL = time.Millisecond })...)
	f.origin.commit(1, 4900)
	brief.want(1, 4900, viaOrigin)
	testbed.Eventually(f.t, "the value to expire", func() bool {
		info := f.instances[0].inspect(1)
		return info.Redis == nil || info.Redis.ExpiresIn < -10*time.Millisecond // instances' clocks differ a little
	})
	f.origin.commit(1, 5900)
}

func (in *instance) wantExpired() {
	in.t.Helper()
	if got := in.get(1); got.Value.Price != 4900 || !got.Expired {
		in.t.Fatalf("got %+v, want the expired value", got)
	}
}

func (in *instance) wantErr(id int, want error) {
	in.t.Helper()
	_, err := in.cache.Get(in.ctx, id)
	wantErr(in.t, err, want)
}

func TestFaultMaxLoadsCapsTheOriginAndShedsTheRest(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*instance){
		"with Redis":    func(*instance) {},
		"without Redis": func(in *instance) { in.proxy.Refuse(); in.tripBreaker(0) },
		"in bypass":     func(in *instance) { in.client.SetMode(tiered.ModeBypass) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, f *fleet) {
				in, ids := f.instances[0], f.origin.seed(21, 4900)
				fault(in)
				gate := f.origin.gateAll()
				var queued []*future[tiered.Entry[product]]
				for _, id := range ids[1:] {
					queued = append(queued, in.getLater(id))
				}
				testbed.Eventually(t, "the slots to fill", func() bool { return f.origin.loads() == 3 })

				_, err := in.cache.Get(in.within(time.Second).ctx, 0)
				wantErr(t, err, tiered.ErrOverloaded)
				wantErr(t, err, context.DeadlineExceeded)
				testbed.Eventually(t, "the load to be shed", func() bool { return in.cache.Stats().ShedLoads == 1 })

				gate.open()
				for _, read := range queued {
					equal(t, "price", read.must().Value.Price, 4900)
				}
				equal(t, "loads", f.origin.loads(), len(queued))
				equal(t, "most loads at once", f.origin.mostAtOnce(), 3)
				in.want(0, 4900)
			}, maxLoads(3))
		})
	}
}

func TestFaultLoadPastItsTimeoutIsAbandonedButKeepsItsSlot(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		other, gate := f.instances[0], newGate(t)
		in := f.add(maxLoads(1), func(c *config) {
			c.Cache.LoadTimeout = 300 * time.Millisecond
			c.Cache.Load = func(ctx context.Context, id int) (product, error) {
				row, err := f.origin.load(ctx, id)
				return row, errors.Join(err, gate.pass(context.Background())) // deaf to its context
			}
		})
		f.origin.seed(3, 4900)
		in.wantErr(1, context.DeadlineExceeded)
		gate.wait()
		in.wantErr(2, tiered.ErrOverloaded)
		equal(t, "loads", f.origin.loads(), 1)

		f.origin.commit(1, 5900)
		gate.open()
		testbed.Eventually(t, "the slot to be free", func() bool {
			_, err := in.cache.Get(in.ctx, 2)
			return err == nil
		})
		other.want(1, 5900, viaOrigin) // the late result was stored nowhere
		in.want(1, 5900, viaRedis)
	})
}

func TestFaultLeaseOfALostInstanceCostsOneMaxWait(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		gate := f.origin.gateNext()
		stuck := a.getLater(1)
		gate.wait()
		b.want(1, 4900, viaOrigin)
		f.instances[2].want(1, 4900, viaRedis)
		gate.open()
		stuck.must()
	}, maxWait(20*time.Millisecond))
}

// crowd starts ten reads of key 1 on each instance.
func (f *fleet) crowd() (reads []*future[tiered.Entry[product]]) {
	for _, in := range f.instances[:3] {
		for range 10 {
			reads = append(reads, in.getLater(1))
		}
	}
	return reads
}

func TestFaultExpiryCostsOneLoadAcrossTheFleet(t *testing.T) {
	onEach(t, 3, func(t *testing.T, f *fleet) {
		f.expire()
		gate := f.origin.gateAll()
		reads := f.crowd()
		gate.wait()
		gate.open()
		for _, read := range reads {
			equal(t, "price", read.must().Value.Price, 5900)
		}
		equal(t, "loads", f.origin.loads(), 2)
	}, maxWait(time.Hour))
}

func TestFaultStaleWhileRevalidateMakesNobodyWait(t *testing.T) {
	onEach(t, 3, func(t *testing.T, f *fleet) {
		f.expire()
		gate := f.origin.gateAll()
		for range 2 { // before the refresh has its lease, and after
			for _, read := range f.crowd() {
				equal(t, "Expired", read.must().Expired, true)
			}
			gate.wait()
		}
		gate.open()
		for _, in := range f.instances[:3] {
			testbed.Eventually(t, "the new value", func() bool { return in.get(1).Value.Price == 5900 })
			equal(t, "whether expired reads are counted", in.cache.Stats().ExpiredReads >= 20, true)
		}
		equal(t, "loads", f.origin.loads(), 2)
	}, staleWhileRevalidate)
}

func TestFaultRefreshThatAWriteOvertakesIsKeptNowhere(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.expire()
		gate := f.origin.gateNext()
		a.wantExpired()
		gate.wait()
		f.origin.commit(1, 6900)
		check(t, b.cache.Delete(b.ctx, 1))
		gate.open()
		testbed.Eventually(t, "the fill to be refused", func() bool { return a.cache.Stats().RefusedFills == 1 })
		a.want(1, 6900, viaOrigin)
	}, staleWhileRevalidate, unversioned)
}

func TestFaultFailingOriginIsRetriedOncePerMaxWait(t *testing.T) {
	t.Parallel()
	for name, window := range map[string]tweak{"StaleIfError": staleIfError, "StaleWhileRevalidate": staleWhileRevalidate} {
		t.Run(name+" rests", func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, f *fleet) {
				f.expire()
				f.origin.fail(errOriginDown)
				for range 3 {
					for _, read := range f.crowd() {
						equal(t, "Expired", read.must().Expired, true)
					}
					testbed.Eventually(t, "a load to fail", func() bool { return f.origin.loads() > 1 && !f.instances[0].inspect(1).Leased })
				}
				equal(t, "loads", f.origin.loads(), 2)
			}, window, maxWait(time.Hour))
		})
		t.Run(name+" retries", func(t *testing.T) {
			const wait = 100 * time.Millisecond
			inBubble(t, 1, func(t *testing.T, f *fleet) {
				in := f.instances[0]
				f.expire()
				heal, began := f.origin.fail(errOriginDown), time.Now()
				testbed.Eventually(t, "three retries", func() bool {
					in.wantExpired()
					return f.origin.loads() >= 5
				})
				if took := time.Since(began); took < 3*(wait-time.Millisecond) {
					t.Fatalf("four loads came within %v", took)
				}
				heal()
				testbed.Eventually(t, "the new value", func() bool { return in.get(1).Value.Price == 5900 })
			}, window, maxWait(wait))
		})
	}
}

func TestFaultStaleIfErrorPrefersTheOrigin(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		f.expire()
		f.instances[0].want(1, 5900, viaOrigin)
	}, staleIfError, maxWait(time.Hour))
}

func TestFaultStaleIfErrorCoversASlowOrigin(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.expire()
		gate := f.origin.gateAll()
		for range 3 {
			a.wantExpired()
			b.wantExpired()
		}
		gate.open()
		testbed.Eventually(t, "the new value", func() bool { return a.get(1).Value.Price == 5900 })
		if loads := f.origin.loads(); loads > 3 {
			t.Fatalf("%d loads, want the first and one for each instance", loads)
		}
	}, staleIfError, maxWait(20*time.Millisecond))
}

func TestFaultStaleIfErrorDoesNotHideADeletedRow(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		f.expire()
		f.origin.remove(1)
		in.wantNotFound(1)
		f.origin.fail(errOriginDown)
		in.wantErr(1, errOriginDown)
	}, staleIfError, maxWait(time.Hour), func(c *config) { c.Cache.NotFoundTTL = -1 })
}

func TestFaultExpiredValueIsNeverServedAfterAWrite(t *testing.T) {
	t.Parallel()
	for name, window := range map[string]tweak{"StaleIfError": staleIfError, "StaleWhileRevalidate": staleWhileRevalidate} {
		for _, kind := range allWrites {
			t.Run(name+" "+kind.name, func(t *testing.T) {
				inBubble(t, 2, func(t *testing.T, f *fleet) {
					a, b := f.pair()
					f.expire()
					f.origin.fail(errOriginDown)
					b.wantExpired()
					check(t, kind.write(a, f.origin.commit(1, 6900)))
					for range 2 {
						a.wantErr(1, errOriginDown)
						b.wantErr(1, errOriginDown)
					}
				}, window, inGroups, unversioned) // so Set only invalidates
			})
		}
	}
}

func TestFaultExpiredValueIsNotServedUnderADeferredWrite(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		check(t, in.cache.Delete(in.ctx, 2))
		f.expire()
		in.holdWrites()
		f.deferUpdate(in.within(shortDeadline), 1, 6900)
		f.origin.fail(errOriginDown)
		in.wantErr(1, errOriginDown)
	}, staleIfError)
}

func TestFaultHardEndsHaveNoStaleWindow(t *testing.T) {
	t.Parallel()
	for name, hard := range map[string]tweak{
		"TTLFor":       func(c *config) { c.Cache.TTLFor = func(int, product) time.Duration { return time.Millisecond } },
		"ReplicaLag":   func(c *config) { c.Cache.ReplicaLag = 2 * time.Second },
		"window's end": func(c *config) { c.Cache.StaleIfError, c.Cache.StaleWhileRevalidate = time.Millisecond, 0 },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 0, func(t *testing.T, f *fleet) {
				in := f.add(func(c *config) { c.Cache.TTL = time.Millisecond })
				f.origin.commit(1, 4900)
				check(t, in.cache.Delete(in.ctx, 1))
				in.want(1, 4900)
				f.origin.fail(errOriginDown)
				testbed.Eventually(t, "the value to end, long before an hour is up", func() bool {
					_, err := in.cache.Get(in.ctx, 1)
					return errors.Is(err, errOriginDown)
				})
			}, staleIfError, staleWhileRevalidate, hard)
		})
	}
}

func TestFaultModesSkipTiersAndWritesStillInvalidate(t *testing.T) {
	t.Parallel()
	for mode, source := range map[tiered.Mode]tiered.Source{tiered.ModeNoLocal: viaRedis, tiered.ModeBypass: viaOrigin} {
		t.Run(mode.String(), func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				f.origin.seed(3, 4900)
				a.want(1, 4900)
				b.want(1, 4900)
				gate := f.origin.gateNext()
				during := a.getLater(2)
				gate.wait()

				a.client.SetMode(mode)
				a.client.SetMode(99)
				equal(t, "mode", a.client.Stats().Mode, mode)
				gate.open()
				during.must()
				for range 2 {
					a.want(1, 4900, source)
					a.want(2, 4900, source)
				}
				f.update(a, 1, 5900)
				f.settle()
				b.want(1, 5900, viaOrigin)

				a.client.SetMode(tiered.ModeNormal)
				a.want(1, 5900, viaRedis)
				a.want(1, 5900, viaLocal)
			})
		})
	}
}

func TestFaultBypassSharesLoadsButNotAcrossAWrite(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		in.client.SetMode(tiered.ModeBypass)
		f.origin.commit(1, 4900)
		gate := f.origin.gateNext()
		first := in.getLater(1)
		gate.wait()
		in.within(shortDeadline).wantErr(1, context.DeadlineExceeded)
		equal(t, "loads", f.origin.loads(), 1)

		f.update(in, 1, 5900)
		in.want(1, 5900, viaOrigin)
		gate.open()
		first.must()
	})
}

func TestFaultStuckNestedLoadKeepsTheSlotThatItBorrowed(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fleet) {
		var in *instance
		var stuck atomic.Int64
		gate := newGate(t)
		in = f.add(maxLoads(1), func(c *config) {
			c.Cache.LoadTimeout = 300 * time.Millisecond
			c.Cache.Load = func(ctx context.Context, id int) (product, error) {
				if id > 0 {
					return in.cache.Get(ctx, -id)
				}
				stuck.Add(1)
				return product{}, gate.pass(context.Background())
			}
		})
		for id := 1; stuck.Load() == 0; id++ {
			_, _ = in.cache.Get(in.ctx, id)
		}
		for id := 1001; id <= 1003; id++ {
			in.wantErr(id, tiered.ErrOverloaded)
		}
		equal(t, "stuck calls", stuck.Load(), 1)
		gate.open()
		testbed.Eventually(t, "the slot to be free", func() bool { return errOf(in.cache.Get(in.ctx, 2000)) == nil })
	})
}

func TestFaultLeaseThatComesAfterItsReaderLeftIsFreed(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		lease := a.proxy.HoldReplies(testbed.Is("lease"))
		ctx, cancel := context.WithCancel(a.ctx)
		read := later(t, func() (product, error) { return a.cache.Get(ctx, 1) })
		await(t, "a lease", lease.Reached)
		cancel()
		wantErr(t, errOf(read.result()), context.Canceled)
		lease.Release()
		equal(t, "price", b.getLater(1).must().Value.Price, 4900)
	}, maxWait(time.Hour))
}

func TestFaultLeaseThatComesAfterRedisTimeoutIsFreed(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, b := f.add(redisTimeout(2*time.Second)), f.instances[0]
		f.origin.commit(1, 4900)
		lease := a.proxy.HoldReplies(testbed.Is("lease"))
		a.want(1, 4900, viaOrigin)
		outlast(0)
		lease.Release()
		equal(t, "price", b.getLater(1).must().Value.Price, 4900)
	}, maxWait(time.Hour))
}
