package integration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func pricesOf(rows map[int]product) map[int]int {
	prices := map[int]int{}
	for id, row := range rows {
		prices[id] = row.Price
	}
	return prices
}

// wantMany checks that GetMany finds exactly the given prices.
func (in *instance) wantMany(ids []int, prices map[int]int) {
	in.t.Helper()
	rows, err := in.cache.GetMany(in.ctx, ids)
	check(in.t, err)
	if got := pricesOf(rows); !maps.Equal(got, prices) {
		in.t.Fatalf("got prices %v, want %v", got, prices)
	}
}

func allAt(ids []int, price int) map[int]int {
	prices := map[int]int{}
	for _, id := range ids {
		prices[id] = price
	}
	return prices
}

// loadedIDs lists the keys of each loader call.
func (o *origin) loadedIDs() string {
	var ids [][]int
	for _, call := range o.calls() {
		ids = append(ids, slices.Sorted(slices.Values(call.ids)))
	}
	return fmt.Sprint(ids)
}

func TestGetManyRoundTrips(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		ids := f.origin.seed(100, 4900)
		a.wantNotFound(-1) // teaches Redis the scripts
		for _, in := range f.instances {
			for range 50 { // and each instance that this cache's records are small
				_, err := in.client.Inspect(in.ctx, "product", "", "-1")
				check(t, err)
			}
		}

		cold := a.trafficOf(func() { a.wantMany(ids, allAt(ids, 4900)) })
		equal(t, "loads", f.origin.loadedIDs(), fmt.Sprint([][]int{{-1}, ids}))
		for name, want := range map[string]int{"mget": 2, "lease": 1, "fill": 1} { // the lease reads the tokens again
			equal(t, name+" commands", len(cold.named(name)), want)
		}
		if cold.roundTrips > 3 {
			t.Errorf("misses took %d round trips", cold.roundTrips)
		}

		cached := b.trafficOf(func() { b.wantMany(ids, allAt(ids, 4900)) })
		equal(t, "commands for keys in Redis", len(cached.commands), 1)
		equal(t, "keys asked for, four tokens included", len(cached.commands[0])-1, 104)
		equal(t, "commands for local keys", len(b.trafficOf(func() { b.wantMany(ids, allAt(ids, 4900)) }).commands), 0)
		equal(t, "stats", b.cache.Stats(), tiered.Stats{LocalHits: 100, RedisHits: 100})
	}, inGroups, func(c *config) { c.Options.LocalBytes = 64 << 20 })
}

func TestGetManyOfCachedAbsentAndRepeatedKeys(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		f.share(1, 100)
		f.origin.commit(3, 300)
		for _, in := range slices.Repeat(f.instances, 2) {
			in.wantMany([]int{1, 2, 3, 3}, map[int]int{1: 100, 3: 300})
			in.wantMany(nil, nil)
		}
		equal(t, "loads", f.origin.loadedIDs(), "[[1] [2 3]]")
	})
}

func TestGetManyAndGetShareLoads(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		ids := f.origin.seed(4, 4900)
		finishHere, finishThere := f.slowRead(a, 0), f.slowRead(b, 1)
		g := f.origin.gateNext()
		batch := later(t, func() (map[int]product, error) { return a.cache.GetMany(a.ctx, ids) })
		g.wait() // it loads what it leased before it waits for the others
		singles := []*future[tiered.Entry[product]]{a.joinGet(2), b.joinGet(3)}
		g.open()
		for _, single := range singles {
			equal(t, "price", single.must().Value.Price, 4900)
		}
		finishHere()
		finishThere()
		equal(t, "rows", len(batch.must()), 4)
		equal(t, "loads", f.origin.loadedIDs(), "[[0] [1] [2 3]]")
	}, maxWait(time.Hour))
}

func TestOverlappingBatchesLoadEachKeyOnce(t *testing.T) {
	onEach(t, 3, func(t *testing.T, f *fleet) {
		ids := f.origin.seed(120, 4900)
		var batches []*future[map[int]product]
		for n := range 9 {
			in, some := f.instances[n%3], slices.Clone(ids[10*n:10*n+40])
			if n%2 == 1 {
				slices.Reverse(some)
			}
			batches = append(batches, later(t, func() (map[int]product, error) { return in.cache.GetMany(in.ctx, some) }))
		}
		for _, batch := range batches {
			equal(t, "rows", len(batch.must()), 40)
		}
		var loaded []int
		for _, call := range f.origin.calls() {
			loaded = append(loaded, call.ids...)
		}
		slices.Sort(loaded)
		equal(t, "keys loaded", fmt.Sprint(loaded), fmt.Sprint(ids))
	}, maxWait(time.Hour))
}

func TestWriteDuringABatchRefusesOnlyItsKey(t *testing.T) {
	forWrites(t, keyWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.pair()
		ids, g := f.origin.seed(3, 4900), f.origin.gateNext()
		batch := later(t, func() (map[int]product, error) { return b.cache.GetMany(b.ctx, ids) })
		g.wait()
		change(a, 1, 5900)
		g.open()
		batch.must()
		a.want(0, 4900, viaRedis)
		a.want(2, 4900, viaRedis)
		f.wantAll(1, 5900)
	})
}

func TestGetManyReturnsWhatItHasWithALoadError(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, ids := f.instances[0], f.origin.seed(3, 4900)
		a.get(0)
		heal := f.origin.fail(errOriginDown)
		rows, err := a.cache.GetMany(a.ctx, ids)
		wantErr(t, err, errOriginDown)
		equal(t, "prices", fmt.Sprint(pricesOf(rows)), "map[0:4900]")

		// A LoadMany that stops at the first missing key says nothing of the others.
		f.origin.fail(tiered.ErrNotFound)
		wantErrNaming(t, errOf(a.cache.GetMany(a.ctx, ids)), "LoadMany")
		heal()
		a.wantMany(ids, allAt(ids, 4900))
	})
}

func TestEitherLoaderStandsInForTheOther(t *testing.T) {
	onEach(t, 0, func(t *testing.T, f *fleet) {
		f.origin.seed(3, 4900)
		many := f.add(func(c *config) { c.Cache.Load = nil })
		many.want(0, 4900, viaOrigin)
		many.wantNotFound(8, viaOrigin)
		f.add(func(c *config) { c.Cache.LoadMany = nil }).wantMany([]int{1, 2, 9}, map[int]int{1: 4900, 2: 4900})
		equal(t, "loads", f.origin.loads(), 5)
		f.add(noLoader).wantMany([]int{0, 8, 10}, map[int]int{0: 4900})
	})
}

func TestBulkWritesGoInChunksAndFlushNothing(t *testing.T) {
	t.Parallel()
	const keys, bystander = 100_000, -1
	f := newFleet(t, testbed.RunServer(t), 2)
	a, b := f.pair()
	f.share(bystander, 100)
	ids, versions := make([]int, keys), map[int]int64{}
	for id := range ids {
		ids[id], versions[id] = id, 2
	}
	var mostKeys, mostBytes, written int
	a.proxy.Watch(func(c testbed.Command) {
		if c.Script() == "write" && c[0] == "evalsha" { // one call at a time, so no lock
			n, _ := strconv.Atoi(c[2])
			mostKeys, written = max(mostKeys, n), written+n
		} else if c.Script() == "publish" {
			mostBytes = max(mostBytes, len(fmt.Sprint(c)))
		}
	})
	check(t, a.cache.Delete(a.ctx, 0)) // teaches Redis the scripts
	for price, write := range []func() error{
		func() error { return a.cache.InvalidateMany(a.ctx, versions) },
		func() error { return a.cache.DeleteMany(a.ctx, ids) },
	} {
		samples := []int{0, 255, 256, keys / 2, keys - 1}
		for _, id := range samples {
			f.share(id, price)
			f.origin.commit(id, price+1)
		}
		check(t, write())
		for _, id := range samples {
			f.wantAll(id, price+1)
		}
	}
	for _, in := range []*instance{a, b} {
		in.want(bystander, 100, viaLocal)
		equal(t, "flushes", in.client.Stats().Flushes, 0)
	}
	check(t, a.client.Close())
	a.proxy.Close() // the watcher has returned
	if written < 2*keys || mostKeys > 256 || mostBytes > 16<<10 {
		t.Fatalf("wrote %d keys, up to %d in a script, and up to %d bytes in a message", written, mostKeys, mostBytes)
	}
}

func TestBadVersionInABatchDoesNotHoldBackTheOthers(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.share(1, 4900)
		wantErrNaming(t, a.cache.InvalidateMany(a.ctx, map[int]int64{1: f.origin.commit(1, 5900).Version, 2: -7}), "-7", recordKey(2))
		a.want(1, 5900)
		check(t, errors.Join(a.cache.InvalidateMany(a.ctx, nil), a.cache.DeleteMany(a.ctx, nil), a.cache.Bump(a.ctx)))
	})
}

func TestWarmFillsBothTiersInBatchesUnderTheLoadCap(t *testing.T) {
	onEach(t, 0, func(t *testing.T, f *fleet) {
		ids, g := f.origin.seed(1200, 4900), f.origin.gateAll()
		a := f.start() // a service warms as soon as it has its client
		warm := laterErr(t, func() error { return a.cache.Warm(a.ctx, slices.Values(ids)) })
		testbed.Eventually(t, "loads to fill the slots", func() bool { return f.origin.loads() >= 3 })
		g.open()
		warm.must()
		equal(t, "loads at once", f.origin.mostAtOnce(), 3)
		equal(t, "loads of 100 keys", f.origin.loads(), 12)

		b := f.add()
		check(t, b.cache.Warm(b.ctx, slices.Values(ids)))
		equal(t, "loads for an instance that finds Redis warm", f.origin.loads(), 12)
		for _, in := range f.instances {
			in.wantMany(ids, allAt(ids, 4900))
			// A copy that loses its place in the table is out of reach until ristretto, in the background, has taken it.
			if hits := in.cache.Stats().LocalHits; hits < 1180 {
				t.Fatalf("%d local hits", hits)
			}
		}
	}, admit(tiered.AdmitHot), func(c *config) { c.Cache.MaxLoads, c.Cache.MaxBatch = 3, 100 })
}

func TestWarmStopsAtAFailureOrWhenCancelled(t *testing.T) {
	endless := func(yield func(int) bool) {
		for id := 0; yield(id); id++ {
		}
	}
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		heal := f.origin.fail(errOriginDown)
		wantErr(t, a.cache.Warm(a.ctx, endless), errOriginDown)
		heal()

		g := f.origin.gateAll()
		ctx, cancel := context.WithTimeout(a.ctx, time.Hour)
		warm := laterErr(t, func() error { return a.cache.Warm(ctx, endless) })
		g.wait()
		cancel()
		wantErr(t, errOf(warm.result()), context.Canceled)
		wantErrNaming(t, a.cache.Warm(a.ctx, nil), "nil")
	})
}
