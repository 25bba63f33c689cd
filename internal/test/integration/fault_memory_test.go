package integration_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// These tests measure the whole process, so they do not run in parallel.

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// wantBounded calls work with 4×n distinct numbers, from 50 goroutines, each with a short deadline. The first n
// may fill what has a fixed size. A goroutine, or 100 bytes, left behind by each of the others fails the test.
func wantBounded(t *testing.T, n int, work func(ctx context.Context, i int)) {
	const workers, spare = 50, 500
	var next atomic.Int64
	limit := runtime.NumGoroutine() + spare
	runUntil := func(last int) int64 {
		var running sync.WaitGroup
		for range workers {
			running.Go(func() {
				for i := int(next.Add(1)); i <= last && !t.Failed(); i = int(next.Add(1)) {
					ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
					work(ctx, i)
					cancel()
				}
			})
		}
		running.Wait()
		testbed.Eventually(t, "goroutines to end while the fault lasts", func() bool { return runtime.NumGoroutine() < limit })
		return heapBytes()
	}
	before := runUntil(n)
	runUntil(4 * n)
	testbed.Eventually(t, "the heap to shrink while the fault lasts", func() bool { return heapBytes()-before < int64(3*n*100) })
}

func TestFaultLongOutageLeavesNothingBehind(t *testing.T) {
	testbed.InBubble(t, func(t *testing.T, r testbed.Redis) {
		f := newFleet(t, r, 1, redisTimeout(20*time.Millisecond), maxStaleness(shortBound), func(c *config) {
			c.Options.LocalBytes = 1 << 20
			c.Cache.Load = func(_ context.Context, id int) (product, error) { return product{ID: id}, nil } // the origin keeps a log
		})
		in := f.instances[0]
		in.proxy.Blackhole()
		wantBounded(t, 8000, func(ctx context.Context, i int) {
			if _, err := in.cache.Get(ctx, i); err != nil && !errors.Is(err, context.DeadlineExceeded) {
				t.Error(err)
			}
			if err := in.cache.Delete(ctx, i%100); !errors.Is(err, tiered.ErrDeferred) {
				t.Errorf("a write returned %v", err)
			}
		})
		equal(t, "writes in the outbox", in.client.Stats().Outbox, 100)
		f.heal()
	})
}

func TestFaultFloodOfWritesStopsAtTheOutboxLimit(t *testing.T) {
	testbed.InBubble(t, func(t *testing.T, r testbed.Redis) {
		f := newFleet(t, r, 1, redisTimeout(100*time.Millisecond))
		in := f.instances[0]
		in.proxy.Blackhole()
		flood := func(round int) error {
			return in.cache.DeleteMany(in.within(shortDeadline).ctx, idsFrom(round*outboxEntries, outboxEntries))
		}
		empty := heapBytes()
		_ = flood(0)
		full := heapBytes()
		wantErr(t, flood(1), tiered.ErrDeferred)
		wantErr(t, flood(2), tiered.ErrDeferred)
		if after := heapBytes(); full-empty > 48<<20 || after-full > 8<<20 {
			t.Fatalf("a full outbox took %d MiB, and what it had no room for %d MiB more", (full-empty)>>20, (after-full)>>20)
		}
		wantErr(t, in.client.Close(), tiered.ErrDropped)
	})
}

func TestFaultStuckOriginGathersOnlyMaxLoadsCalls(t *testing.T) {
	var calls atomic.Int64
	gate := newGate(t)
	f := newFleet(t, testbed.RunServer(t), 1, maxLoads(4), func(c *config) {
		c.Cache.Load = func(_ context.Context, id int) (product, error) {
			calls.Add(1)
			return product{ID: id}, gate.pass(context.Background())
		}
	})
	in := f.instances[0]
	wantBounded(t, 4000, func(ctx context.Context, i int) {
		// Half of the reads are of one key, and half of keys that are new.
		if _, err := in.cache.Get(ctx, i*(i%2)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a read returned %v", err)
		}
	})
	equal(t, "loader calls", calls.Load(), 4)
	gate.open()
	in.want(-1, 0, viaOrigin)
}

func TestKeyCutFromARequestDoesNotKeepTheRequest(t *testing.T) {
	type page struct {
		category [1]string
		number   int
	}
	in := newFleet(t, testbed.RunEmbedded(t), 1).instances[0]
	pages := newCache(in, lasting(tiered.CacheOptions[page, int]{
		Name: "page", Load: func(_ context.Context, p page) (int, error) { return p.number, nil },
	}))
	before := heapBytes()
	for n := range 200 {
		request := strings.Repeat("x", 1<<20)
		wantEntry(in, pages, page{[1]string{request[:8]}, n}, n, viaOrigin)
	}
	if grown := heapBytes() - before; grown > 20<<20 {
		t.Fatalf("200 small keys hold %d MiB", grown>>20)
	}
	wantEntry(in, pages, page{[1]string{"xxxxxxxx"}, 7}, 7, viaLocal)
}
