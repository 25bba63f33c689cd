package hits_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

// sums is a cache of rows, and one whose key n is built from the first n of them.
type sums struct {
	rows, built *tiered.Cache[int, int]
}

func newSums(client *tiered.Client, name string, admit tiered.Admission) (s sums) {
	opts := tiered.CacheOptions[int, int]{Name: name + "-row", Admit: admit, TTL: time.Hour, LocalTTL: time.Hour, ReplicaLag: -1}
	opts.LoadMany = func(_ context.Context, ids []int) (map[int]int, error) {
		rows := make(map[int]int, len(ids))
		for _, id := range ids {
			rows[id] = id
		}
		return rows, nil
	}
	s.rows = must(tiered.NewCache(client, opts))
	// A batch reads a row for each of its keys, so each of its values depends on them all.
	opts.Name, opts.LoadMany = name+"-sum", s.rows.GetMany
	opts.Load = func(ctx context.Context, n int) (int, error) {
		rows, err := s.rows.GetMany(ctx, upTo(n))
		return len(rows), err
	}
	s.built = must(tiered.NewCache(client, opts))
	return s
}

func upTo(n int) (ids []int) {
	for id := range n {
		ids = append(ids, id)
	}
	return ids
}

func TestAHitOnADependentAllocatesNothing(t *testing.T) {
	s, ctx := newSums(tieredtest.New(t, tiered.Options{MaxStaleness: time.Hour}), "a", tiered.AdmitAll), t.Context()
	must(s.built.Get(ctx, 50))
	if n := testing.AllocsPerRun(1000, func() { must(s.built.Get(ctx, 50)) }); n != 0 || s.built.Stats().LocalHits < 1000 {
		t.Errorf("%v allocations, with %+v", n, s.built.Stats())
	}
}

func realClient(b *testing.B) *tiered.Client {
	client := must(tiered.New(testbed.Connect(b, testbed.RunServer(b), testbed.ClientOptions{}), tiered.Options{Service: "bench"}))
	b.Cleanup(func() { _ = client.Close() })
	must(0, client.WaitConnected(b.Context()))
	return client
}

// inTurns runs the ways by turns, and returns the median time of each.
func inTurns(b *testing.B, times int, ways ...func()) (medians []float64) {
	took := make([][]float64, len(ways))
	for b.Loop() {
		for i, way := range ways {
			began := time.Now()
			for range times {
				way()
			}
			took[i] = append(took[i], float64(time.Since(began))/float64(times))
		}
	}
	for _, t := range took {
		medians = append(medians, slices.Sorted(slices.Values(t))[len(t)/2])
	}
	b.ReportMetric(0, "ns/op")
	return medians
}

// BenchmarkDependencies has dependents take turns with plain values, on a real server.
func BenchmarkDependencies(b *testing.B) {
	for _, writes := range []int{0, 1000} {
		b.Run(fmt.Sprintf("local hit/50 dependencies/%d writes a second", writes), func(b *testing.B) {
			s, ctx := newSums(realClient(b), "a", tiered.AdmitAll), b.Context()
			defer keepWriting(ctx, s.rows, writes)()
			took := inTurns(b, 100_000, func() { must(s.rows.Get(ctx, 1)) }, func() { must(s.built.Get(ctx, 50)) })
			b.ReportMetric(took[1], "hit-ns")
			b.ReportMetric(took[1]/took[0], "hit/plain")
		})
	}
	for _, n := range []int{10, 100, 1000} {
		b.Run(fmt.Sprintf("%d dependencies", n), func(b *testing.B) {
			timeDependents(b, func(ctx context.Context, s sums) { must(s.built.Get(ctx, n)) })
		})
	}
	for _, n := range []int{50, 500} {
		b.Run(fmt.Sprintf("LoadMany of %d", n), func(b *testing.B) {
			timeDependents(b, func(ctx context.Context, s sums) { must(s.built.GetMany(ctx, upTo(n))) })
		})
	}
}

// timeDependents reports what a read costs when it loads and when Redis answers it, and what its values take in both tiers.
func timeDependents(b *testing.B, read func(context.Context, sums)) {
	client, ctx := realClient(b), b.Context()
	remote, local := newSums(client, "a", tiered.AdmitNone), newSums(client, "b", tiered.AdmitAll)
	read(ctx, remote)
	load := func() { must(0, remote.built.Clear(ctx)); read(ctx, remote) }
	took := inTurns(b, 5, func() { must(remote.rows.Get(ctx, 1)) }, func() { read(ctx, remote) }, load)
	b.ReportMetric(took[1]/1000, "redis-hit-µs")
	b.ReportMetric(took[1]/took[0], "redis-hit/plain")
	b.ReportMetric(took[2]/1000, "load-µs")

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	read(ctx, remote)
	runtime.ReadMemStats(&after)
	b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc), "redis-hit-B")

	must(local.rows.GetMany(ctx, upTo(1000)))
	held := client.Stats().LocalBytes
	read(ctx, local)
	b.ReportMetric(float64(client.Stats().LocalBytes-held), "local-B")
}

// keepWriting deletes keys that nothing depends on, so many times a second.
func keepWriting(ctx context.Context, cache *tiered.Cache[int, int], perSecond int) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		for n, began := 0, time.Now(); perSecond > 0 && ctx.Err() == nil; n++ {
			time.Sleep(time.Until(began.Add(time.Duration(n) * time.Second / time.Duration(perSecond))))
			must(0, cache.Delete(context.WithoutCancel(ctx), 1000+n))
		}
	})
	return func() { cancel(); writer.Wait() }
}
