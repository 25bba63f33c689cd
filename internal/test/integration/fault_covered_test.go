package integration_test

import (
	"testing"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// deferOnly leaves a write of row 1 in the outbox of an instance whose reads Redis goes on answering.
func (f *fleet) deferOnly(in *instance, kind writeCase) {
	f.t.Helper()
	check(f.t, kind.write(in, f.origin.commit(2, 100))) // so that the proxy knows the script
	in.holdWrites()
	wantErr(f.t, kind.write(in.within(shortDeadline), f.origin.commit(1, 4900)), tiered.ErrDeferred)
}

// 1. A's write waits in its outbox.  2. B's later write lands, and raises the floor.  3. A loads from a lagging origin.
func TestFaultCoveredReadHeedsTheFloor(t *testing.T) {
	history := func(t *testing.T, f *fleet, kind writeCase) {
		a, b := f.pair()
		f.deferOnly(a, kind)
		catchUp := f.origin.lag()
		f.update(b, 1, 5900)
		a.settle()

		entries, err := a.cache.GetEntries(a.ctx, []int{1, 2})
		check(t, err)
		for _, entry := range []tiered.Entry[product]{entries[1], a.get(1)} {
			if !entry.Behind || entry.Source != viaOrigin {
				t.Errorf("want the origin's value marked Behind: got %+v", entry)
			}
		}
		catchUp()
		a.want(1, 5900, viaOrigin)
	}
	t.Parallel()
	for _, kind := range allWrites {
		t.Run(kind.name, func(t *testing.T) {
			onEach(t, 2, func(t *testing.T, f *fleet) { history(t, f, kind) }, inGroups, maxWait(20*time.Millisecond))
		})
	}
	t.Run("with Redis's replicas", func(t *testing.T) {
		f, _ := starFleet(t, 2, inGroups, maxWait(20*time.Millisecond))
		history(t, f, keyWrites[0])
	})
}

// 1. A covered read finds the origin behind its own write.  2. B's later write lands, and A hears of it.
// 3. The read loads again, without Redis, and gets the version between.
func TestFaultCoveredReadKeepsNothingOverAWriteThatItDidNotSee(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 3900)
		f.origin.lag()
		f.deferOnly(a, keyWrites[0])
		gate := f.origin.gateNext()
		early := a.getLater(1)
		gate.wait()

		catchUp := f.origin.lag()
		f.update(b, 1, 5900)
		a.settle()
		gate.open()
		equal(t, "price for the read that began before the write", early.must().Value.Price, 4900)
		catchUp()
		a.want(1, 5900, viaOrigin)
	}, inGroups)
}

// A has not heard of B's write, which has no version. Only the record says how long a replica may lack that.
func TestFaultCoveredReadHeedsReplicaLag(t *testing.T) {
	const lag = 500 * time.Millisecond
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.deferOnly(a, keyWrites[1])
		outlast(lag)
		catchUp := f.origin.lag()
		a.proxy.HoldMessages()
		f.origin.commit(1, 5900)
		began := time.Now()
		check(t, b.cache.Delete(b.ctx, 1))
		a.want(1, 4900, viaOrigin)
		inWindow := time.Since(began) < lag-50*time.Millisecond
		catchUp()
		outlast(lag)
		if inWindow { // otherwise the machine stalled, and the replica lagged for longer than was promised
			a.want(1, 5900, viaOrigin)
		}
	}, inGroups, unversioned, func(c *config) { c.Cache.ReplicaLag = lag })
}

func TestFaultCoveredReadAsksRedisOnlyForWhatItCanUse(t *testing.T) {
	primaryOnly := func(c *config) { c.Cache.Version, c.Cache.ReplicaLag = nil, -1 }
	for name, tweak := range map[string]tweak{"no Version and no replica": primaryOnly, "no loader": noLoader} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, f *fleet) {
				in := f.instances[0]
				check(t, in.cache.Delete(in.ctx, 1)) // so that the proxy knows the script
				in.holdWrites()
				wantErr(t, in.cache.Delete(in.within(shortDeadline).ctx, 1), tiered.ErrDeferred)
				sent := in.trafficOf(func() {
					entry, _ := in.cache.GetEntry(in.ctx, 1)
					equal(t, "Offline", entry.Offline, true)
				})
				equal(t, "reads of Redis", len(sent.named("get", "mget")), 0)
			}, tweak)
		})
	}
}
