package integration_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/piped"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const (
	outboxEntries = 1 << 17
	outboxMarks   = 1 << 14
	// shortDeadline is a deadline that a write will miss, but that has not passed when the write begins.
	shortDeadline = 300 * time.Millisecond
)

func idsFrom(from, n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = from + i
	}
	return ids
}

// holdWrites keeps an instance's tombstones and bumps from Redis, which goes on answering its reads.
func (in *instance) holdWrites() testbed.Hold {
	return in.proxy.HoldRequests(func(c testbed.Command) bool {
		return c.Script() == "write" || c.Script() == "token" && slices.Contains(c, "bump")
	})
}

func TestFaultDeferredWriteIsDistrustedAndThenDelivered(t *testing.T) {
	t.Parallel()
	for _, kind := range allWrites {
		t.Run(kind.name, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				f.wantHealthy(1) // so that the proxy knows the scripts
				f.origin.commit(2, 4900)
				a.want(2, 4900)
				b.want(2, 4900)

				a.holdWrites()
				wantErr(t, kind.write(a.within(shortDeadline), f.origin.commit(2, 5900)), tiered.ErrDeferred)
				// Inspect cannot tell which namespaces a key is in.
				if info := a.inspect(2); info.Deferred == (kind.name == "Bump") || info.Redis == nil || info.Redis.Version != 1 {
					t.Fatalf("want the old value in Redis, and a write that waits: got %+v", info)
				}
				a.want(2, 5900, viaOrigin)
				if calls := f.origin.calls(); !calls[len(calls)-1].primary {
					t.Error("the loader was not told to use the primary")
				}

				f.heal()
				b.want(2, 5900)
				a.want(2, 5900)
			}, inGroups)
		})
	}
}

func TestFaultDeferredWriteCoversOnlyItsOwnKey(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		f.update(in, 1, 4900)
		in.want(1, 4900)
		in.holdWrites()
		f.deferUpdate(in.within(shortDeadline), 2, 5900)
		in.want(1, 4900, viaRedis)
	}, admit(tiered.AdmitNone))
}

func TestFaultDeferredFloorHoldsOffALaggingOrigin(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		f.origin.commit(1, 4900)
		catchUp := f.origin.lag()
		in.proxy.Refuse()
		f.deferUpdate(in, 1, 5900)
		equal(t, "Behind", in.get(1).Behind, true)
		catchUp()
		in.want(1, 5900, viaOrigin)
	}, maxWait(20*time.Millisecond))
}

func TestFaultLoadFromBeforeADeferredWriteIsNeitherJoinedNorKept(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		check(t, a.cache.Delete(a.ctx, 1))
		f.origin.commit(1, 4900)
		gate := f.origin.gateNext()
		early := a.getLater(1)
		gate.wait()

		a.holdWrites()
		f.origin.commit(1, 5900)
		wantErr(t, a.cache.Delete(a.within(shortDeadline).ctx, 1), tiered.ErrDeferred)
		a.want(1, 5900, viaOrigin)
		gate.open()
		early.must() // its fill gets to Redis before the tombstone does
		a.want(1, 5900)
		f.heal()
		b.want(1, 5900)
	}, unversioned)
}

func TestFaultOutboxMergesWritesToAKey(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		in.proxy.Refuse()
		in.tripBreaker(1)
		for _, version := range []int64{3, 9, 5} {
			wantErr(t, in.cache.Set(in.ctx, 1, product{1, 4900, version}), tiered.ErrDeferred)
			wantErr(t, in.cache.Delete(in.ctx, 1), tiered.ErrDeferred)
			wantErr(t, in.cache.Bump(in.ctx, "all"), tiered.ErrDeferred)
		}
		equal(t, "writes in the outbox", in.client.Stats().Outbox, 2)
		f.heal()
		if info := in.inspect(1); info.Floor != 9 || info.Redis != nil || info.Deferred {
			t.Fatalf("want the highest floor and no value: got %+v", info)
		}
	}, redisTimeout(time.Second))
}

// 1. A retry's tombstone lands, and its reply is held.  2. B fills the record again.
// 3. A second write to the key is deferred, and merged.  4. The reply arrives: it must not retire the entry.
func TestFaultOnlyAnAttemptAfterTheLastMergeRetiresAWrite(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.update(a, 1, 1)
		heal := a.proxy.Refuse()
		f.deferUpdate(a, 1, 2)
		reply := a.proxy.HoldReplies(testbed.Is("write"))
		heal()
		await(t, "the retry", reply.Reached)
		testbed.Eventually(t, "B to load", func() bool { return b.get(1).Value.Price == 2 })
		testbed.Eventually(t, "B to fill", func() bool { return b.get(1).Source != viaOrigin })

		// The second write's own attempt never arrives; only its retry can.
		var first atomic.Bool
		lost := a.proxy.HoldRequests(func(c testbed.Command) bool { return c.Script() == "write" && first.CompareAndSwap(false, true) })
		f.deferUpdate(a.within(shortDeadline), 1, 3)
		await(t, "the second write", lost.Reached)
		reply.Release()
		testbed.Eventually(t, "the outbox to empty", func() bool { return a.client.Stats().Outbox == 0 })
		b.settle()
		b.want(1, 3)
	})
}

func TestFaultLateSetNeverReplacesALaterOne(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		check(t, a.cache.Set(a.ctx, 1, product{Price: 1}))
		var first atomic.Bool
		late := a.proxy.HoldRequests(func(c testbed.Command) bool { return c.Script() == "write" && first.CompareAndSwap(false, true) })
		wantErr(t, a.cache.Set(a.within(time.Second).ctx, 1, product{Price: 2}), tiered.ErrDeferred)
		testbed.Eventually(t, "the retry", func() bool { return a.client.Stats().Outbox == 0 })
		check(t, a.cache.Set(a.ctx, 1, product{Price: 3}))
		b.want(1, 3, viaRedis)

		landed := a.proxy.HoldReplies(testbed.Is("write"))
		late.Release()
		await(t, "the late Set", landed.Reached)
		b.want(1, 3, viaRedis)
	}, noLoader, unversioned, admit(tiered.AdmitNone))
}

func TestFaultWriteWhoseReplyIsLostRunsTwiceSafely(t *testing.T) {
	t.Parallel()
	for _, kind := range allWrites {
		t.Run(kind.name, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				f.wantHealthy(1)
				reply := a.proxy.HoldReplies(testbed.Is("publish"))
				row := f.origin.commit(1, 5900)
				write := laterErr(t, func() error { return kind.write(a, row) })
				await(t, "the write to land", reply.Reached)
				a.proxy.Cut()
				reply.Release()
				if _, err := write.result(); err != nil {
					wantErr(t, err, tiered.ErrDeferred)
				}
				a.want(1, 5900)
				f.heal()
				b.want(1, 5900)
			}, inGroups)
		})
	}
}

// tooSlowForReads is a hook that sends each round trip only once a read would have given up on it.
type tooSlowForReads struct {
	timeout time.Duration
	on      atomic.Bool
}

func (h *tooSlowForReads) wait(ctx context.Context, first redis.Cmder) error {
	if !h.on.Load() || first.Name() == "hello" || first.Name() == "client" { // a handshake is part of another's trip
		return nil
	}
	read, cancel := context.WithTimeout(ctx, h.timeout) // if ctx is a read's, its own deadline comes first
	defer cancel()
	<-read.Done()
	piped.Tick() // a reply at the very timeout is still in time
	return ctx.Err()
}

func (h *tooSlowForReads) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *tooSlowForReads) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := h.wait(ctx, cmd); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

func (h *tooSlowForReads) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := h.wait(ctx, cmds[0]); err != nil {
			return err
		}
		return next(ctx, cmds)
	}
}

// A Redis that is too slow for reads still takes writes, so it must get the deferred ones too.
func TestFaultOutboxDrainsWhileRedisIsTooSlowForReads(t *testing.T) {
	slow := &tooSlowForReads{timeout: 300 * time.Millisecond}
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		reader, writer := f.instances[0], f.add(redisTimeout(slow.timeout), func(c *config) { c.Hook = slow })
		f.origin.commit(1, 4900)
		reader.want(1, 4900)
		slow.on.Store(true)
		heal := writer.proxy.Refuse()
		writer.tripBreaker(1)
		f.deferUpdate(writer, 1, 5900)

		heal()
		testbed.Eventually(t, "the write to be heard", func() bool { return reader.get(1).Value.Price == 5900 })
		equal(t, "open breakers", len(writer.openBreakers()), 1)
	})
}

func TestFaultFullOutboxWidensWritesIntoAClear(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testbed.RunServer(t), 2)
	a, b := f.pair()
	const fits, overflows = 1, 299_999
	f.share(fits, 4900)
	f.share(overflows, 4900)
	// The writer does not have this cache, which is in a namespace that it bumps.
	price := 4900
	load := func(context.Context, int) (int, error) { return price, nil }
	grouped := newCache(b, lasting(tiered.CacheOptions[int, int]{Name: "grouped", Load: load, Namespaces: func(int) []string { return []string{"g"} }}))
	wantEntry(b, grouped, 1, 4900, viaOrigin)
	b.settle()

	a.proxy.Refuse()
	f.origin.commit(fits, 5900)
	f.origin.commit(overflows, 5900)
	wantErr(t, a.cache.DeleteMany(a.ctx, idsFrom(0, overflows+1)), tiered.ErrDeferred)
	equal(t, "whether it is logged", a.logs.contains("the outbox is full"), true)
	wantErr(t, a.cache.Delete(a.ctx, fits), tiered.ErrDeferred) // a merge needs no room
	equal(t, "writes in the outbox, with the Clear", a.client.Stats().Outbox, outboxEntries+1)
	a.want(overflows, 5900)

	price = 5900
	wantErr(t, a.cache.Bump(a.ctx, "g"), tiered.ErrDeferred)
	f.heal()
	b.want(fits, 5900)
	b.want(overflows, 5900)
	if records := f.admin.DBSize(t.Context()).Val(); records < outboxEntries {
		t.Fatalf("Redis got %d tombstones, want %d", records, outboxEntries)
	}
	testbed.Eventually(t, "the bump's Clear", func() bool {
		f.settle()
		got, err := grouped.Get(b.ctx, 1)
		return err == nil && got == 5900
	})
}

func TestFaultUnsentPublishesCollapse(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	setUser(t, server, "on >secret ~* &* +@all")
	f := newFleet(t, server, 1)
	reader, writer := f.instances[0], f.add(asUser)
	f.origin.seed(2, 4900)
	reader.want(0, 4900)
	reader.want(1, 4900)

	setUser(t, server, "resetkeys ~shop:product:*") // tombstones land, but the position cannot move
	f.origin.commit(1, 5900)
	wantErr(t, writer.cache.DeleteMany(writer.ctx, idsFrom(1, outboxMarks+1)), tiered.ErrDeferred)
	testbed.Eventually(t, "the publishes to collapse", func() bool { return writer.client.Stats().Outbox == 1 })
	reader.want(1, 4900, viaLocal)

	setUser(t, server, "allkeys")
	f.heal()
	reader.want(1, 5900, viaOrigin)
	reader.want(0, 4900, viaRedis)
	equal(t, "flushes", reader.client.Stats().Flushes, 1)
}

func TestFaultCloseDeliversDeferredWrites(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.update(a, 1, 4900)
		f.settle()
		b.want(1, 4900)
		hold := a.holdWrites()
		f.deferUpdate(a.within(shortDeadline), 1, 5900)

		closing := laterErr(t, a.client.Close)
		testbed.Eventually(t, "Close to begin", func() bool { return errors.Is(a.cache.DeleteMany(a.ctx, nil), tiered.ErrClosed) })
		hold.Release()
		closing.must()
		b.settle()
		b.want(1, 5900)
	})
}

func TestFaultCloseReportsWritesThatAreLost(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		in := f.instances[0]
		in.proxy.Refuse()
		f.deferUpdate(in, 1, 5900)
		for range 2 {
			wantErr(t, in.client.Close(), tiered.ErrDropped)
		}
		equal(t, "whether it is logged", in.logs.contains("writes were lost at Close"), true)
		wantErr(t, in.cache.Delete(in.ctx, 1), tiered.ErrClosed)
		in.want(1, 5900, viaOrigin)
	})
}
