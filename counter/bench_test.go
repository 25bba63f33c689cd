package counter_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// BenchmarkAdd adds from every core, to one key and to many. It reports the rate as a multiple of that of INCRBY
// through go-redis, in pipelines of 1,000 on the same server and for as long.
func BenchmarkAdd(b *testing.B) {
	rdb := testbed.Connect(b, testbed.RunServer(b), testbed.ClientOptions{})
	for _, n := range []int{1, 1024} {
		keys := make([]string, n)
		for i := range keys {
			keys[i] = "product-" + strconv.Itoa(i)
		}
		b.Run("keys="+strconv.Itoa(n), func(b *testing.B) {
			var saved atomic.Int64
			c, err := counter.New(rdb, counter.Options[string]{Service: "bench", Name: "views", Save: func(_ context.Context, batch counter.Batch[string]) error {
				for _, delta := range batch.Deltas {
					saved.Add(delta)
				}
				return nil
			}})
			must(b, err)
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for i := 0; pb.Next(); i++ {
					_ = c.Add(keys[i&(n-1)], 1) // the total shows a failure
				}
			})
			must(b, c.Sync(b.Context())) // both sides end with their adds in Redis
			b.StopTimer()
			if must(b, c.Shutdown(b.Context())); saved.Load() != int64(b.N) {
				b.Fatalf("%d of %d adds were saved", saved.Load(), b.N)
			}
			adds, increments := float64(b.N)/b.Elapsed().Seconds(), incrementRate(b, rdb, keys, b.Elapsed())
			b.ReportMetric(adds, "adds/s")
			b.ReportMetric(increments, "INCRBY/s")
			b.ReportMetric(adds/increments, "x-INCRBY")
		})
	}
}

func incrementRate(b *testing.B, rdb redis.UniversalClient, keys []string, length time.Duration) float64 {
	const depth = 1000
	var done atomic.Int64
	var sending sync.WaitGroup
	began := time.Now()
	for range 2 * runtime.GOMAXPROCS(0) {
		sending.Go(func() {
			for first := true; first || time.Since(began) < length; first = false {
				pipe := rdb.Pipeline()
				for i := range depth {
					pipe.IncrBy(b.Context(), keys[i%len(keys)], 1)
				}
				if _, err := pipe.Exec(b.Context()); err != nil {
					b.Error(err)
					return
				}
				done.Add(depth)
			}
		})
	}
	sending.Wait()
	return float64(done.Load()) / time.Since(began).Seconds()
}
