package integration_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// faultBound is the MaxStaleness of tests that wait it out.
const faultBound = 300 * time.Millisecond

const faultBusKey = "shop:#bus:0"

var errFaultOrigin = errors.New("the origin is on fire")

func faultKey(id int) string { return "shop:product:" + strconv.Itoa(id) }

func faultGrouped(c *config) { c.Cache.Namespaces = func(int) []string { return []string{"all"} } }

// faultEmbedded is a fleet on miniredis, for a test that runs in parallel with others.
func faultEmbedded(t *testing.T, n int, tweaks ...tweak) *fleet {
	t.Parallel()
	return newFleet(t, testbed.RunEmbedded(t), n, tweaks...)
}

// faultOpen lists the shards whose breakers are open.
func (in *instance) faultOpen() (addrs []string) {
	for _, shard := range in.client.Stats().Shards {
		if shard.BreakerOpen {
			addrs = append(addrs, shard.Addr)
		}
	}
	return addrs
}

// faultTrip reads a key until a breaker opens. The key must have no local copy.
func (in *instance) faultTrip(id int) {
	in.t.Helper()
	testbed.Eventually(in.t, "a breaker to open", func() bool {
		_, _ = in.client.Inspect(in.ctx, "product", "", strconv.Itoa(id)) // unlike Get, it keeps no copy
		return len(in.faultOpen()) > 0
	})
}

// faultRecover heals every proxy, and waits until every write has been delivered and heard.
func (f *fleet) faultRecover() {
	f.t.Helper()
	for _, in := range f.instances {
		in.proxy.Heal()
	}
	for _, in := range f.instances {
		testbed.Eventually(f.t, "an instance to recover", func() bool { return in.client.Stats().Outbox == 0 && len(in.faultOpen()) == 0 })
	}
	f.settle()
}

// faultDefer commits a price, and invalidates it through an instance that cannot reach its record.
func (f *fleet) faultDefer(in *instance, id, price int) {
	f.t.Helper()
	wantErr(f.t, in.cache.Invalidate(in.ctx, id, f.origin.commit(id, price).Version), tiered.ErrDeferred)
}

// faultHurried is the same instance, with a deadline d from now.
func (in *instance) faultHurried(d time.Duration) *instance {
	hurried := *in
	ctx, cancel := context.WithTimeout(in.ctx, d)
	in.t.Cleanup(cancel)
	hurried.ctx = ctx
	return &hurried
}

// faultInspect describes a key, as this instance sees it.
func (in *instance) faultInspect(id int) tiered.KeyInfo {
	in.t.Helper()
	info, err := in.client.Inspect(in.ctx, "product", "", strconv.Itoa(id))
	check(in.t, err)
	return info
}

// faultWrites are the ways of telling the cache that a row has changed. Bump needs faultGrouped.
var faultWrites = []struct {
	name  string
	write func(*instance, product) error
}{
	{"Invalidate", func(in *instance, p product) error { return in.cache.Invalidate(in.ctx, p.ID, p.Version) }},
	{"Set", func(in *instance, p product) error { return in.cache.Set(in.ctx, p.ID, p) }},
	{"Delete", func(in *instance, p product) error { return in.cache.Delete(in.ctx, p.ID) }},
	{"Bump", func(in *instance, _ product) error { return in.cache.Bump(in.ctx, "all") }},
	{"Clear", func(in *instance, _ product) error { return in.cache.Clear(in.ctx) }},
}

// faultExercise shows that a pair made with faultGrouped is in full health: each kind of write to a key is confirmed
// and heard, and Redis shares the value that follows.
func (f *fleet) faultExercise(id int) {
	f.t.Helper()
	a, b := f.pair()
	for i, kind := range faultWrites {
		row := f.origin.commit(id, 1000+i)
		if err := kind.write(a, row); err != nil {
			f.t.Fatalf("%s: %v", kind.name, err)
		}
		f.settle()
		a.want(id, row.Price, tiered.SourceOrigin, tiered.SourceRedis)
		b.want(id, row.Price, tiered.SourceRedis)
		b.want(id, row.Price, tiered.SourceLocal, tiered.SourceRedis)
	}
}
