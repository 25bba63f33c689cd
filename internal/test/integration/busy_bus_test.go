package integration_test

import (
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const heldKey = busKey + ":held:{" + busKey + "}"

// spendBudget leaves the bus as a fleet would that has just used up its deliveries.
func (f *fleet) spendBudget() {
	f.t.Helper()
	now, err := f.admin.Time(f.t.Context()).Result()
	check(f.t, err)
	state := "nc1|" + strconv.FormatInt(now.Add(time.Hour).UnixMicro(), 10) + "|0|||0|0|"
	check(f.t, f.admin.Set(f.t.Context(), heldKey, state, time.Minute).Err())
}

func (f *fleet) isHolding() bool {
	position := f.admin.Get(f.t.Context(), busKey).Val()
	return strings.Contains(position, "H") && !strings.HasSuffix(position, "n")
}

// holdUpdate is update on a bus that holds the write back.
func (f *fleet) holdUpdate(in *instance, id, price int) {
	f.t.Helper()
	f.spendBudget()
	f.update(in, id, price)
	equal(f.t, "the write is held", f.isHolding(), true)
}

// eavesdrop subscribes n more listeners, and counts the messages that each gets.
func (f *fleet) eavesdrop(n int) *atomic.Int64 {
	var messages atomic.Int64
	for i := range n {
		sub := f.admin.Subscribe(f.t.Context(), busKey)
		f.t.Cleanup(func() { _ = sub.Close() })
		check(f.t, errOf(sub.Receive(f.t.Context())))
		go func() {
			for errOf(sub.Receive(f.t.Context())) == nil {
				if i == 0 {
					messages.Add(1)
				}
			}
		}()
	}
	return &messages
}

func TestABusyBusKeepsItsBudget(t *testing.T) {
	inBubble(t, 4, func(t *testing.T, f *fleet) {
		const listeners, writes = 200, 1000
		messages := f.eavesdrop(listeners - len(f.instances))
		var longest atomic.Int64
		f.instances[0].client.Observe(tiered.Hooks{Heard: func(delay time.Duration) { longest.Store(max(longest.Load(), int64(delay))) }})
		f.share(writes-1, 1)
		f.origin.commit(writes-1, 2)
		for id := range writes { // 2,000 a second
			in := f.instances[id%len(f.instances)]
			check(t, in.cache.Delete(in.ctx, id))
			time.Sleep(500 * time.Microsecond)
		}
		time.Sleep(100 * time.Millisecond)
		f.wantAtOnce(writes-1, 2)
		if deliveries := messages.Load() * listeners; deliveries > 11_000 || longest.Load() >= int64(100*time.Millisecond) {
			t.Errorf("%d deliveries in half a second, the slowest after %v", deliveries, time.Duration(longest.Load()))
		}
		for _, in := range f.instances {
			equal(t, "flushes", in.client.Stats().Flushes, 0)
			equal(t, "vouching", in.client.Stats().Vouching, true)
		}

		time.Sleep(time.Second)
		for id := range 20 {
			f.update(f.instances[0], id, 3)
			equal(t, "a quiet fleet's write is held", f.isHolding(), false)
		}
	}, maxStaleness(time.Second))
}

func TestHeldMarksReachListenersWhateverBecomesOfTheirSender(t *testing.T) {
	for name, test := range map[string]struct {
		fault   func(*fleet, *instance)
		within  time.Duration
		flushes uint64
	}{
		"it lives":      {func(*fleet, *instance) {}, 99 * time.Millisecond, 0},
		"it shuts down": {func(f *fleet, a *instance) { check(f.t, a.client.Close()) }, time.Millisecond, 0},
		"it dies":       {func(_ *fleet, a *instance) { a.proxy.Refuse() }, 500 * time.Millisecond, 0},
		"they are lost": {func(f *fleet, _ *instance) { f.evict(heldKey) }, 99 * time.Millisecond, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				f.share(1, 1)
				f.holdUpdate(a, 1, 2)
				test.fault(f, a)
				time.Sleep(test.within)
				b.want(1, 2)
				equal(t, "flushes", b.client.Stats().Flushes, test.flushes)
			}, maxStaleness(time.Second))
		})
	}
}

func TestAHeartbeatDoesNotVouchPastHeldMarks(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 1)
		f.holdUpdate(a, 1, 2)
		b.settle()
		b.want(1, 2)
	})
}

func TestAStrictWriteIsNeverHeld(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, _ := f.pair()
		f.shareLeased(1, 1)
		f.spendBudget()
		check(t, newCache(a, tiered.CacheOptions[int, int]{Name: "other"}).Delete(a.ctx, 1))
		equal(t, "another cache's write is held", f.isHolding(), true)
		before := a.client.Stats().StrictWait
		f.update(a, 1, 2)
		if waited := a.client.Stats().StrictWait - before; waited > time.Millisecond || f.isHolding() {
			t.Errorf("the write waited %v", waited)
		}
		f.wantAtOnce(1, 2)
	}, strictly)
}

// publishOfFormat1 is how the first release sends a message, here with no marks.
const publishOfFormat1 = `
local epoch, seq, id = string.match(redis.call('GET', KEYS[1]), '^nc1|(%w+)|(%d+)|(%w+)$')
local position = 'nc1|' .. epoch .. '|' .. string.format('%d', tonumber(seq) + 1) .. '|old' .. seq .. 'm'
redis.call('SET', KEYS[1], position, 'PX', 600000)
return redis.call('PUBLISH', KEYS[1], position .. '|' .. id .. '|1|old|')`

func TestASenderOfTheFirstReleaseCostsOneFlushAtMost(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 1)
		f.holdUpdate(a, 1, 2)
		for price := 2; price < 8; price++ {
			check(t, f.admin.Eval(a.ctx, publishOfFormat1, []string{busKey}).Err())
			time.Sleep(time.Microsecond)
			b.want(1, price)
			f.update(a, 1, price+1)
			f.update(a, 1, price+1)
			equal(t, "a write is held", f.isHolding(), false)
		}
		equal(t, "flushes", b.client.Stats().Flushes, 1)
	})
}

func TestNothingIsHeldBesideAnInstanceOfTheFirstRelease(t *testing.T) {
	inBubble(t, 0, func(t *testing.T, f *fleet) {
		line := "nc1|" + strconv.FormatInt(time.Now().Add(45*time.Second).UnixMilli(), 10) + `|{"name":"product"}` + "\n"
		check(t, f.admin.Set(t.Context(), "shop:#descriptions", line, time.Minute).Err())
		a := f.add()
		f.spendBudget()
		f.update(a, 1, 1)
		equal(t, "a write is held", f.isHolding(), false)
		time.Sleep(time.Minute)
		f.holdUpdate(a, 1, 2)
	})
}

func TestAClusterHoldsMessagesAndCountsListenersAfterTheBusHasMoved(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	f := newFleet(t, cluster, 2, maxStaleness(time.Second))
	a, b := f.pair()
	slot, err := cluster.SlotOf(a.ctx, busKey)
	check(t, err)
	from, err := cluster.ShardOfSlot(a.ctx, slot)
	check(t, err)
	to := (from + 1) % testbed.Shards
	f.update(a, 1, 1)
	check(t, cluster.MoveSlots(a.ctx, to, slot))
	testbed.Eventually(t, "both to subscribe on the new shard", func() bool {
		return cluster.Servers[to].Admin().PubSubNumSub(a.ctx, busKey).Val()[busKey] == 2
	})
	f.settle()
	b.want(1, 1)
	f.spendBudget()
	f.update(a, 1, 2)
	f.wantAll(1, 2)
	equal(t, "the last message was held", strings.Contains(f.admin.Get(a.ctx, busKey).Val(), "H"), true)
}
