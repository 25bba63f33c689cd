package integration_test

import (
	"context"
	"iter"
	"maps"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// scanner is a ListKeys over the origin, or its lagging replica, that a test can hold or fail.
type scanner struct {
	origin  *origin
	scans   atomic.Int64
	gate    atomic.Pointer[gate] // holds scans after they have read the keys
	failing atomic.Bool
}

// filtered adds an instance with ListKeys.
func (f *fleet) filtered(s *scanner, tweaks ...tweak) *instance {
	s.origin = f.origin
	return f.add(append(tweaks, func(c *config) { c.Cache.ListKeys = s.list })...)
}

func (s *scanner) list(ctx context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		var rows []rowID
		s.origin.change(func() {
			if rows = slices.Collect(maps.Keys(s.origin.rows)); s.origin.replica != nil {
				rows = slices.Collect(maps.Keys(s.origin.replica))
			}
		})
		s.scans.Add(1)
		if g := s.gate.Load(); g != nil && g.pass(ctx) != nil {
			return
		}
		if s.failing.Load() {
			yield(0, errOriginDown)
			return
		}
		for _, row := range rows {
			if !yield(row.id, nil) {
				return
			}
		}
	}
}

var lastAbsentID atomic.Int64

// awaitFilter waits until the filter answers for a key that does not exist.
func (in *instance) awaitFilter() {
	in.t.Helper()
	before := in.cache.Stats().FilteredReads
	testbed.Eventually(in.t, "the filter", func() bool {
		in.wantNotFound(int(lastAbsentID.Add(-1)))
		return in.cache.Stats().FilteredReads > before
	})
}

func TestFilterStopsAScraper(t *testing.T) {
	onEach(t, 0, func(t *testing.T, f *fleet) {
		const probes = 5000
		ids := f.origin.seed(5000, 4900)
		a := f.filtered(new(scanner))
		a.awaitFilter()
		loads, keys := f.origin.loads(), len(f.redisKeys("*"))
		var absent []int
		for n := range probes {
			absent = append(absent, 1_000_000+n)
		}
		for _, id := range absent[:probes/5] {
			a.wantNotFound(id)
		}
		a.wantMany(absent[probes/5:], nil)
		reached := 0
		for _, call := range f.origin.calls()[loads:] {
			reached += len(call.ids)
		}
		if left := len(f.redisKeys("*")) - keys; reached >= probes/100 || left >= probes/100 {
			t.Fatalf("of %d absent ids, %d reached the origin and %d left a key in Redis", probes, reached, left)
		}
		a.wantMany(ids[:500], allAt(ids[:500], 4900))
	})
}

func TestRowMadeOnOneInstanceIsFoundOnAll(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.filtered(new(scanner)), f.filtered(new(scanner))
		a.awaitFilter()
		b.awaitFilter()
		a.wantNotFound(1)
		b.wantNotFound(1)
		change(a, 1, 4900)
		b.settle()
		// With no record left in Redis, only the filters know.
		for _, in := range []*instance{a, b} {
			check(t, f.admin.Del(a.ctx, recordKey(1)).Err())
			in.want(1, 4900, viaOrigin)
		}
		b.awaitFilter()
	})
}

// Under AdmitNone the promise does not wait for the bus, so neither may the filter.
func TestFilterUnderAdmitNoneFindsARowBeforeHearingOfIt(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a, b := f.instances[0], f.filtered(new(scanner))
		b.awaitFilter()
		b.proxy.HoldMessages()
		change(a, 1, 4900)
		b.want(1, 4900)
	}, admit(tiered.AdmitNone))
}

func TestFilterIncludesRowsThatItsScanMissed(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		s, g := new(scanner), newGate(t)
		s.gate.Store(g)
		a, b := f.instances[0], f.filtered(s)
		g.wait()
		f.origin.commit(2, 100)
		b.want(2, 100, viaOrigin) // there is no filter yet
		change(a, 1, 4900)
		b.settle()
		g.open()
		b.awaitFilter()
		check(t, f.admin.Del(a.ctx, recordKey(1)).Err())
		b.want(1, 4900, viaOrigin)
	})
}

// The instance starts after the write, so it hears nothing of it, and scans a replica that lacks the row.
func TestNewInstancesFilterAllowsForALaggingReplica(t *testing.T) {
	const lag = 500 * time.Millisecond
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		catchUp := f.origin.lag()
		change(f.instances[0], 1, 4900)
		window := time.After(lag + 50*time.Millisecond)
		s := new(scanner)
		b := f.filtered(s)
		testbed.Eventually(t, "a scan", func() bool { return s.scans.Load() > 0 })
		catchUp()
		<-window
		b.want(1, 4900)
	}, func(c *config) { c.Cache.ReplicaLag = lag })
}

func TestFilterIsBypassedAfterALostMessageUntilTheNextScan(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		s, g := new(scanner), newGate(t)
		a, b := f.instances[0], f.filtered(s)
		b.awaitFilter()
		s.gate.Store(g)
		b.loseMessage(func() { f.update(a, 1, 4900) })
		f.update(a, 2, 100)
		b.settle()
		f.evict(recordKey(1))
		b.want(1, 4900, viaOrigin)
		g.open()
		b.awaitFilter()
	})
}

func TestFilterIsBypassedWhileTheBusDoesNotVouch(t *testing.T) {
	const bound = 300 * time.Millisecond
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, b := f.instances[0], f.filtered(new(scanner), maxStaleness(bound))
		b.awaitFilter()
		b.proxy.HoldRequests(testbed.Is("getex"))
		b.proxy.Deafen()
		f.update(a, 1, 4900)
		f.evict(recordKey(1))
		time.Sleep(bound)
		b.want(1, 4900, viaOrigin)
	})
}

func TestRowInsertedWithoutAWriteIsFoundAfterTheNextScan(t *testing.T) {
	onEach(t, 0, func(t *testing.T, f *fleet) {
		a := f.filtered(new(scanner), func(c *config) { c.Cache.ListKeysEvery, c.Cache.NotFoundTTL = 100*time.Millisecond, -1 })
		a.awaitFilter()
		f.origin.commit(1, 4900)
		testbed.Eventually(t, "the row", func() bool { return errOf(a.cache.Get(a.ctx, 1)) == nil })
	})
}

func TestGetAtLeastGoesPastTheFilter(t *testing.T) {
	onEach(t, 0, func(t *testing.T, f *fleet) {
		a := f.filtered(new(scanner))
		a.awaitFilter()
		check(t, errOf(a.cache.GetAtLeast(a.ctx, 1, f.origin.commit(1, 4900).Version)))
	})
}

func TestFailedScanHidesNoRowAndIsRepeated(t *testing.T) {
	onEach(t, 0, func(t *testing.T, f *fleet) {
		f.origin.commit(1, 4900)
		s := new(scanner)
		s.failing.Store(true)
		a := f.filtered(s)
		testbed.Eventually(t, "the failure to be logged", func() bool { return a.logs.contains(errOriginDown.Error()) })
		a.want(1, 4900, viaOrigin)
		s.failing.Store(false)
		a.awaitFilter()
	})
}

// It reads the size of the heap, so it does not run in parallel.
func TestFilterOfAMillionKeysTakesAFewMegabytes(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	g := newGate(t)
	a := newFleet(t, testbed.RunEmbedded(t), 1, func(c *config) {
		c.Cache.NotFoundTTL = -1
		c.Cache.ListKeys = func(ctx context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				err := g.pass(ctx)
				for id := 0; id < 1_000_000 && yield(id, err); id++ {
				}
			}
		}
	}).instances[0]
	g.wait()
	before := heap()
	g.open()
	a.awaitFilter()
	if grown := heap() - before; grown > 5<<20 {
		t.Fatalf("the heap grew by %d bytes", grown)
	}
}

func TestFilterUnderAdmitNoneIsBypassedBeforeAnUnheardTombstoneEnds(t *testing.T) {
	const fence = time.Second
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a, b := f.instances[0], f.filtered(new(scanner))
		outlast(2 * fence) // until the scan that no early write can have escaped
		b.settle()
		b.awaitFilter()
		b.proxy.HoldMessages()
		f.update(a, 1, 4900)
		outlast(3 * fence)
		b.want(1, 4900)
	}, admit(tiered.AdmitNone), func(c *config) { c.Cache.FenceTTL = fence })
}
