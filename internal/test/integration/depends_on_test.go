package integration_test

// A value follows what DependsOn names.

import (
	"context"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/piped"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// searches reads its products from the origin, and names them.
func (f *fleet) searches(in *instance, changes ...func(*sumOptions)) *derived {
	names := func(o *sumOptions) {
		o.DependsOn = func(n, _ int) []tiered.Ref {
			return []tiered.Ref{in.cache.Ref(n), in.cache.Ref(n + 1), tiered.NamespaceRef("searches"), {}}
		}
	}
	return in.derive("search", func(ctx context.Context, n int) (int, error) {
		rows, err := f.origin.loadMany(ctx, []int{n, n + 1})
		return rows[n].Price + rows[n+1].Price, err
	}, append([]func(*sumOptions){names}, changes...)...)
}

func readsPrimary(o *sumOptions) { o.ReplicaLag = -1 }

// apart keeps a write from seeming as late as the next load, by more than a busy machine takes for a round trip.
func apart() { time.Sleep(200 * time.Millisecond) }

func TestOneWriteDropsExactlyThePagesThatShowItsRow(t *testing.T) {
	t.Parallel()
	history := func(t *testing.T, r testbed.Redis) {
		f := newFleet(t, r, 2, tenanted)
		a, b := f.instances[0].as("acme"), f.instances[1].as("acme")
		for id := range 4 {
			f.origin.commitAs("acme", id, 10)
		}
		onA, onB := f.searches(a, byTenant), f.searches(b, byTenant)
		for n := range 3 {
			onA.want(n, 20, viaOrigin)
			onB.want(n, 20, viaRedis)
		}
		f.update(a, 1, 500)
		f.settle()
		onB.want(0, 510, viaOrigin)
		onB.want(1, 510, viaOrigin)
		onB.want(2, 20, viaLocal)

		f.origin.commitAs("acme", 3, 40)
		check(t, a.cache.Bump(a.ctx, "searches"))
		onA.want(2, 50, viaOrigin)
		f.origin.commitAs("acme", 3, 50)
		check(t, a.client.DropTenant(a.ctx, "acme"))
		onA.want(2, 60, viaOrigin)
	}
	t.Run("one server", func(t *testing.T) { testbed.OnEachBubbled(t, history) })
	t.Run("cluster", func(t *testing.T) { history(t, testbed.RunCluster(t, false)) })
	t.Run("one address", func(t *testing.T) { history(t, testbed.RunOneAddress(t)) })
}

func TestWriteBetweenAQueryAndItsNamingKeepsTheValueOut(t *testing.T) {
	bumpNamed := writeCase{"NamespaceRef", func(in *instance, _ product) error { return in.cache.Bump(in.ctx, "searches") }}
	forWrites(t, append([]writeCase{bumpNamed}, allWrites...), func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		f.origin.seed(2, 10)
		onA, onB := f.searches(a), f.searches(b)
		defer b.proxy.Deafen()()
		finish := onB.slowRead(0)
		change(a, 1, 500)
		onA.want(1, 500, viaOrigin) // so the row has a generation, which is younger than the slow load
		equal(t, "the read from before the write", finish(), 20)
		onB.want(0, 510, viaOrigin)
	})
}

func TestNamedKeyIsProvedOnlyByWhatIsOlderThanTheLoad(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 10)
		pages := f.searches(a, readsPrimary)
		pages.want(0, 20, viaOrigin)
		a.wantShortLived("search", "0", true) // a tombstone may have been evicted

		check(t, pages.Delete(a.ctx, 0))
		apart()
		pages.want(0, 20, viaOrigin)
		a.wantShortLived("search", "0", false)

		f.update(a, 1, 500)
		apart()
		pages.want(0, 510, viaOrigin)
		a.wantShortLived("search", "0", false) // the tombstone is older than the load
	})
}

func TestEvictedTombstoneOfANamedKeyCostsAtMostMaxStaleness(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.seed(2, 10)
		onA, onB := f.searches(a), f.searches(b)
		onB.want(0, 20, viaOrigin)
		outlast(defaultBound)
		defer b.proxy.Deafen()()
		finish := onB.slowRead(0)
		f.update(a, 1, 500)
		f.evict(recordKey(1))
		finish()
		outlast(defaultBound)
		onA.want(0, 510, viaOrigin)
	}, defaultLifetimes)
}

func TestFloorOfANamedKeyDoesNotFenceThePage(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 10)
		pages := f.searches(a)
		pages.want(0, 20, viaOrigin)
		catchUp := f.origin.lag()
		f.update(a, 1, 500)
		piped.Tick()
		pages.want(0, 20, viaOrigin)
		equal(t, "NeedsPrimary after a dependency's write", f.origin.calls()[1].primary, true)
		catchUp()
		outlast(defaultBound)
		pages.want(0, 510, viaOrigin)
	}, defaultLifetimes)
}

func TestSetOnlyInvalidatesUnderDependsOn(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(2, 10)
		pages := f.searches(a, func(o *sumOptions) { o.Version = func(sum int) int64 { return int64(sum) } })
		check(t, pages.Set(a.ctx, 0, 15))
		pages.want(0, 20, viaOrigin)
	})
}

func TestRefOfAnotherClientMakesAValueShortLived(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		pages := f.searches(a, func(o *sumOptions) { o.DependsOn = func(n, _ int) []tiered.Ref { return []tiered.Ref{b.cache.Ref(n)} } })
		pages.want(0, 0, viaOrigin)
		a.wantShortLived("search", "0", true)
		equal(t, "the log says why", a.logs.contains("another client"), true)
	})
}
