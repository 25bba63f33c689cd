package integration_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// shortBound is the MaxStaleness of tests that wait it out.
const shortBound = 300 * time.Millisecond

// embeddedFleet is a fleet on miniredis in real time, for a test that runs in parallel with others. A test that waits
// uses inBubble.
func embeddedFleet(t *testing.T, n int, tweaks ...tweak) *fleet {
	t.Parallel()
	return newFleet(t, testbed.RunEmbedded(t), n, tweaks...)
}

// openBreakers lists the shards whose breakers are open.
func (in *instance) openBreakers() (addrs []string) {
	for _, shard := range in.client.Stats().Shards {
		if shard.BreakerOpen {
			addrs = append(addrs, shard.Addr)
		}
	}
	return addrs
}

// tripBreaker reads a key until a breaker opens. The key must have no local copy.
func (in *instance) tripBreaker(id int) {
	in.t.Helper()
	testbed.Eventually(in.t, "a breaker to open", func() bool {
		_, _ = in.client.Inspect(in.ctx, "product", "", strconv.Itoa(id)) // unlike Get, it keeps no copy
		return len(in.openBreakers()) > 0
	})
}

// heal heals every proxy, and waits until every write has been delivered and heard.
func (f *fleet) heal() {
	f.t.Helper()
	for _, in := range f.instances {
		in.proxy.Heal()
	}
	for _, in := range f.instances {
		testbed.Eventually(f.t, "an instance to recover", func() bool { return in.client.Stats().Outbox == 0 && len(in.openBreakers()) == 0 })
	}
	f.settle()
}

// deferUpdate commits a price, and invalidates it through an instance that cannot reach its record.
func (f *fleet) deferUpdate(in *instance, id, price int) {
	f.t.Helper()
	wantErr(f.t, in.cache.Invalidate(in.ctx, id, f.origin.commit(id, price).Version), tiered.ErrDeferred)
}

// within is the same instance, with a deadline d from now.
func (in *instance) within(d time.Duration) *instance {
	hurried := *in
	ctx, cancel := context.WithTimeout(in.ctx, d)
	in.t.Cleanup(cancel)
	hurried.ctx = ctx
	return &hurried
}

// wantHealthy shows that a pair made with inGroups is in full health: each kind of write to a key is confirmed
// and heard, and Redis shares the value that follows.
func (f *fleet) wantHealthy(id int) {
	f.t.Helper()
	a, b := f.pair()
	for i, kind := range allWrites {
		row := f.origin.commit(id, 1000+i)
		if err := kind.write(a, row); err != nil {
			f.t.Fatalf("%s: %v", kind.name, err)
		}
		f.settle()
		a.want(id, row.Price, viaOrigin, viaRedis)
		b.want(id, row.Price, viaRedis)
		b.want(id, row.Price, viaLocal, viaRedis)
	}
}
