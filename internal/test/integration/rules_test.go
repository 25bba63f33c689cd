package integration_test

// Each test replays the shortest history in which the protocol breaks its promise without one of its rules.

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// A load that starts after the tombstone has a good lease, so only the floor stops what a replica gave it.
func TestRuleFence(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		catchUp := f.origin.lag()
		f.update(a, 1, 5900)
		b.get(1)
		equal(t, "value in Redis", a.inspect(1).Redis, nil)
		catchUp()
		a.want(1, 5900)

		// B stopped that one itself, by the floor that came with its lease. Of a later floor only Redis knows.
		f.origin.commit(2, 4900)
		catchUp = f.origin.lag()
		finish := f.slowRead(b, 2)
		f.origin.commit(2, 5900)
		f.raiseFloor(2, 2)
		equal(t, "Behind, for a floor that came after the read began", finish().Behind, false)
		equal(t, "value in Redis", a.inspect(2).Redis, nil)
		catchUp()
		f.wantAll(2, 5900)
	}, maxWait(20*time.Millisecond))
}

// raiseFloor edits a record as docs/reference/formats.md describes it. Unlike a write, it leaves the lease good.
func (f *fleet) raiseFloor(id int, version int64) {
	f.t.Helper()
	record, err := f.admin.Get(f.t.Context(), recordKey(id)).Result()
	check(f.t, err)
	fields := strings.SplitN(record, "|", 4)
	fields[1], fields[2] = fmt.Sprintf("%d.0", version), fmt.Sprint(time.Now().Add(time.Hour).UnixMilli())
	check(f.t, f.admin.Set(f.t.Context(), recordKey(id), strings.Join(fields, "|"), time.Hour).Err())
}

// When Redis loses the tombstone the floor goes with it, so only the nonce stops the slow reader.
func TestRuleLease(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		for id, leasedAgain := range []bool{false, true} {
			f.origin.commit(id, 4900)
			finishOld := f.slowRead(b, id)
			f.update(a, id, 5900)
			f.evict(recordKey(id))
			if leasedAgain {
				defer f.slowRead(a, id)()
			}
			finishOld()
			equal(t, "value in Redis", a.inspect(id).Redis, nil)
		}
		f.wantAll(0, 5900)
	})
}

// The right value comes and goes, and the floor must still be there for the next load.
func TestRuleFenceOutlivesValue(t *testing.T) {
	briefNewPrice := func(c *config) {
		c.Cache.TTLFor = func(_ int, p product) time.Duration { return time.Duration(p.Version-1) * 20 * time.Millisecond }
	}
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		catchUp := f.origin.lag()
		row := f.update(a, 1, 5900)
		check(t, errOf(a.cache.GetOrLoad(a.ctx, 1, func(context.Context, int) (product, error) { return row, nil })))
		var next tiered.Entry[product]
		testbed.Eventually(t, "the value to expire", func() bool { next = b.get(1); return next.Source == viaOrigin })

		equal(t, "Behind", next.Behind, true)
		catchUp()
		f.wantAll(1, 5900)
	}, briefNewPrice, maxWait(20*time.Millisecond))
}

// A message that came before the tombstone would let B drop its copy, fetch the old value again, and keep it.
func TestRuleTombstoneThenPublish(t *testing.T) {
	history := func(t *testing.T, f *fleet) {
		a, b := f.pair()
		// Redis now knows the publish script but not the write script, which must not change their order.
		check(t, a.cache.Bump(a.ctx, "unrelated"))
		for id := range 2 {
			f.share(id, 4900)
			row := f.origin.commit(id, 5900)
			hold := a.proxy.HoldRequests(testbed.Is("write"))
			write := laterErr(t, func() error { return a.cache.Invalidate(a.ctx, id, row.Version) })
			await(t, "the tombstone", hold.Reached)
			b.settle()
			b.want(id, 4900)
			hold.Release()
			write.must()
			f.wantAll(id, 5900)
		}
	}
	onEach(t, 2, history)
	t.Run("cluster", func(t *testing.T) { history(t, newFleet(t, testbed.RunCluster(t, false), 2)) })
}

// Redis having no value, or already the new one, says nothing about local copies.
func TestRuleAlwaysPublish(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		for id, refilled := range []bool{false, true} {
			f.origin.commit(id, 4900)
			b.want(id, 4900)
			row := f.origin.commit(id, 5900)
			f.evict(recordKey(id))
			if refilled {
				a.want(id, 5900, viaOrigin)
			}
			b.want(id, 4900, viaLocal)
			check(t, a.cache.Invalidate(a.ctx, id, row.Version))
			f.wantAll(id, 5900)
		}
	})
}

// A writer does not act on its own messages, so a copy that it makes before its tombstone lands needs the drop.
func TestRuleDropAfterTombstone(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(1, 4900)
		f.origin.lag()
		f.origin.obeyNeedsPrimary()
		row := f.origin.commit(1, 5900)
		a.proxy.HoldMessages()
		hold := a.proxy.HoldRequests(testbed.Is("write"))
		write := laterErr(t, func() error { return a.cache.Invalidate(a.ctx, 1, row.Version) })
		await(t, "the tombstone", hold.Reached)
		a.want(1, 4900, viaOrigin)
		a.want(1, 4900, viaLocal)
		hold.Release()
		write.must()
		a.want(1, 5900)
	})
}

// Redis took the fill before the write, and its reply comes after the drop. A ticket taken then would be valid.
func TestRuleTicketBeforeRead(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		for id, lost := range []bool{false, true} {
			f.origin.commit(id, 4900)
			hold := b.proxy.HoldReplies(testbed.Is("fill"))
			read := b.getLater(id)
			await(t, "the fill", hold.Reached)
			if lost {
				b.loseMessage(func() { f.update(a, id, 5900) })
				f.update(a, 9, 100) // shows B the gap
			} else {
				f.update(a, id, 5900)
			}
			b.settle()
			hold.Release()
			equal(t, "price read before the write", read.must().Value.Price, 4900)
			b.want(id, 5900)
		}
	})
}

// The ticket is from after the write, so no message will ever drop this copy.
func TestRuleRefusedNotKept(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		catchUp := f.origin.lag()
		f.update(a, 1, 5900)
		f.update(a, 2, 100) // a row that the replica does not have at all
		f.settle()
		b.want(1, 4900, viaOrigin)
		b.wantNotFound(2, viaOrigin)
		catchUp()
		b.want(1, 5900)
		b.want(2, 100)
	}, maxWait(20*time.Millisecond))
}

// B cannot tell which keys a lost message named, so it must drop them all before it vouches again.
func TestRuleGapFlushes(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(1, 4900)
		b.loseMessage(func() { f.update(a, 1, 5900) })
		b.want(1, 4900, viaLocal)
		f.update(a, 2, 100) // the next message shows the gap
		b.settle()
		b.want(1, 5900)
		equal(t, "flushes", b.client.Stats().Flushes, 1)

		c := f.add(maxStaleness(300 * time.Millisecond))
		c.want(1, 5900)
		c.loseMessage(func() { f.update(a, 1, 6900) })
		c.settle() // with no next message, the heartbeat gives up on the gap
		c.want(1, 6900)
	})
}

// Heartbeats go on succeeding while the message is late. They must not vouch for what has not been heard.
func TestRuleVouchAfterCatchUp(t *testing.T) {
	const bound = time.Second
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, b := f.instances[0], f.add(maxStaleness(bound))
		f.origin.commit(1, 4900)
		testbed.Eventually(t, "a local copy", func() bool { return b.get(1).Source == viaLocal })
		b.settle()
		b.proxy.HoldMessages()
		f.update(a, 1, 5900)
		time.Sleep(bound)
		b.want(1, 5900)
	})
}
