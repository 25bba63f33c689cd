package integration_test

// A value whose load may have missed a commit is short-lived, with no option set.

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const (
	defaultBound = time.Second
	defaultFence = 10 * time.Second
)

// defaultLifetimes undoes the long times of newFleet, but for how patient it is with a busy machine.
func defaultLifetimes(c *config) {
	c.Options.MaxStaleness = 0
	c.Cache.TTL, c.Cache.LocalTTL, c.Cache.NotFoundTTL, c.Cache.FenceTTL = 0, 0, 0, 0
}

// floorlessWrites leave no floor in a cache with Version.
var floorlessWrites = slices.Concat([]writeCase{keyWrites[1], keyWrites[4]}, groupWrites)

func TestLaggingReplicaIsOutlivedAfterMaxStaleness(t *testing.T) {
	history := func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		a, b = a.as("acme"), b.as("acme")
		f.origin.commitAs("acme", 1, 4900)
		catchUp := f.origin.lag()
		began := time.Now()
		change(a, 1, 5900)
		change(a, 2, 100) // the replica has no such row
		f.settle()
		b.want(1, 4900, viaOrigin)
		check(t, errOf(b.cache.GetMany(b.ctx, []int{2})))
		if time.Since(began) > defaultBound-50*time.Millisecond {
			t.Skip("the machine stalled, so the replica has lagged for longer than MaxStaleness")
		}
		catchUp()
		outlast(defaultBound)
		a.want(1, 5900, viaOrigin) // and not as an expired value either
		b.want(1, 5900, viaRedis)
		b.want(2, 100)
	}
	dropTenant := writeCase{"DropTenant", func(in *instance, _ product) error { return in.client.DropTenant(in.ctx, "acme") }}
	t.Parallel()
	t.Run("versioned", func(t *testing.T) { forWrites(t, floorlessWrites, history, defaultLifetimes, staleWhileRevalidate) })
	t.Run("unversioned", func(t *testing.T) { forWrites(t, keyWrites[:3], history, defaultLifetimes, unversioned) })
	t.Run("tenant", func(t *testing.T) { forWrites(t, []writeCase{dropTenant}, history, defaultLifetimes, tenanted) })
}

func TestReplicaThatLagsLongerIsOutlivedAfterFenceTTL(t *testing.T) {
	forWritesOn(t, inBubble, floorlessWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		catchUp := f.origin.lag()
		change(a, 1, 5900)
		for range 90 {
			b.want(1, 4900)
			time.Sleep(defaultFence / 100)
		}
		equal(t, "loads while the replica lags", f.origin.loads(), 2)
		catchUp()
		outlast(2 * defaultFence / 10) // the rest of FenceTTL, and its jitter
		b.want(1, 5900, viaOrigin)
		if left := b.inspect(1).Redis.ExpiresIn; left < 50*time.Second {
			t.Errorf("a value loaded after FenceTTL lives only %v", left)
		}
	}, defaultLifetimes)
}

func TestClearedCacheDoesNotExpireInUnison(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a, ids := f.instances[0], f.origin.seed(40, 4900)
		check(t, a.cache.Clear(a.ctx))
		time.Sleep(2 * time.Second)
		check(t, a.cache.Warm(a.ctx, slices.Values(ids)))
		var lives []time.Duration
		for _, id := range ids {
			lives = append(lives, a.inspect(id).Redis.ExpiresIn)
		}
		first, last := slices.Min(lives), slices.Max(lives)
		if first < 7990*time.Millisecond || last > 9*time.Second || last-first < 300*time.Millisecond {
			t.Errorf("values expire in %v to %v, want them spread over 8s to 9s", first, last)
		}
	}, defaultLifetimes)
}

func TestValueFromThePrimaryIsNotShortLived(t *testing.T) {
	history := func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		change(a, 1, 5900)
		b.want(1, 5900, viaOrigin)
		outlast(2 * defaultFence)
		a.want(1, 5900, viaRedis)
		b.want(1, 5900, viaLocal)
	}
	t.Parallel()
	t.Run("NeedsPrimary", func(t *testing.T) {
		forWritesOn(t, inBubble, floorlessWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
			f.origin.obeyNeedsPrimary()
			history(t, f, change)
		}, defaultLifetimes)
	})
	t.Run("negative ReplicaLag", func(t *testing.T) {
		forWritesOn(t, inBubble, floorlessWrites, history, defaultLifetimes, func(c *config) { c.Cache.ReplicaLag = -1 })
	})
	t.Run("a floor", func(t *testing.T) { forWritesOn(t, inBubble, keyWrites[:1], history, defaultLifetimes) })
}

func TestWriterTakesANegativeReplicaLag(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.share(1, 4900)
		w, err := tiered.NewWriter(f.admin, tiered.Options{Service: "shop", RedisTimeout: patience})
		check(t, err)
		defer func() { check(t, w.Close()) }()
		products, err := tiered.NewCacheWriter(w, tiered.CacheWriterOptions[int]{Name: "product", FenceTTL: time.Hour, ReplicaLag: -1})
		check(t, err)
		f.origin.commit(1, 5900)
		check(t, products.Delete(a.ctx, 1))
		f.wantAll(1, 5900)
		testbed.Eventually(t, "the description", func() bool {
			return strings.Contains(f.admin.Get(a.ctx, "shop:#descriptions").Val(), `"no_replica":true`)
		})
	}, func(c *config) { c.Cache.ReplicaLag = -1 })
}

func TestWriteThatRedisHasLostStillMakesLoadsShortLived(t *testing.T) {
	forWritesOn(t, inBubble, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		f.share(1, 4900)
		catchUp := f.origin.lag()
		change(a, 1, 5900)
		f.settle()
		f.evict(recordKey(1), "shop:#ns:all", "shop:#cache:product")
		b.want(1, 4900, viaOrigin)
		equal(t, "NeedsPrimary", f.origin.calls()[1].primary, true)
		catchUp()
		outlast(defaultBound)
		f.wantAll(1, 5900)
	}, defaultLifetimes)
}

func TestScanOfALaggingReplicaIsShortLived(t *testing.T) {
	forWritesOn(t, inBubble, groupWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		catchUp := f.origin.lag()
		change(f.instances[0], 1, 4900)
		time.Sleep(200 * time.Millisecond)
		b := f.filtered(new(scanner))
		time.Sleep(100 * time.Millisecond)
		b.wantNotFound(1)
		equal(t, "reads that the filter answered", b.cache.Stats().FilteredReads, 1)
		catchUp()
		outlast(defaultBound - 300*time.Millisecond)
		b.want(1, 4900)
	}, defaultLifetimes)
}

// putClockBack makes a record look as it would if Redis's clock had since been put back an hour. It stores the value
// from an instance whose TTL is that long, as one may be during a deploy.
func (f *fleet) putClockBack(id int) {
	f.t.Helper()
	patient := f.add(func(c *config) { c.Cache.TTL, c.Cache.NotFoundTTL = time.Hour, time.Hour })
	_, _ = patient.cache.Get(patient.ctx, id)
	equal(f.t, "whether the record has a value", patient.inspect(id).Redis != nil, true)
}

func TestValueThatWouldOutliveItsTTLIsAMiss(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.seed(3, 4900)
		f.origin.commit(2, 4900)
		for id := range 4 {
			f.putClockBack(id)
		}
		f.origin.commit(0, 5900)
		f.origin.remove(1)                                                            // a fill of not-found gives way to a value that has not expired
		f.origin.change(func() { f.origin.rows[rowID{id: 2}] = product{2, 5900, 1} }) // and so does a lower version
		f.origin.commit(3, 5900)
		for i, from := range []tiered.Source{viaOrigin, viaRedis} {
			in := f.instances[i]
			in.want(0, 5900, from)
			in.wantNotFound(1, from)
			in.want(2, 5900, from)
			in.want(3, 5900, from)
		}
		equal(t, "refused fills", a.cache.Stats().RefusedFills, 0)

		f.origin.commit(4, 4900)
		f.putClockBack(4)
		f.add(noLoader).want(4, 4900, viaRedis)
	}, func(c *config) { c.Cache.TTL, c.Cache.NotFoundTTL = 5*time.Minute, 5*time.Minute })
}

func TestRedisClockThatIsPutBackDoesNotLengthenATTL(t *testing.T) {
	t.Parallel()
	server := testbed.RunEmbedded(t)
	f := newFleet(t, server, 1, admit(tiered.AdmitNone), func(c *config) { c.Cache.TTL = time.Second })
	a := f.instances[0]
	f.origin.seed(3, 4900)
	a.want(1, 4900, viaOrigin)
	server.SetTime(time.Now().Add(-time.Hour))
	a.want(2, 4900, viaOrigin) // its lease tells the instance the time
	f.origin.commit(1, 5900)
	got, err := a.cache.GetMany(a.ctx, []int{1})
	check(t, err)
	equal(t, "price", got[1].Price, 5900)
}
