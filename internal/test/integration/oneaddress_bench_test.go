package integration_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// BenchmarkOneAddress reports the rate behind one address over many slots as a share of a plain server's. The two take
// turns, so that a noisy machine slows both.
func BenchmarkOneAddress(b *testing.B) {
	const keys, turn = 1000, 2048
	ctx := b.Context()
	var caches []*tiered.Cache[int, string]
	for _, server := range []*testbed.Server{testbed.RunServer(b), testbed.RunOneAddress(b)} {
		client, err := tiered.New(testbed.Connect(b, server, testbed.ClientOptions{}), tiered.Options{Service: "bench"})
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { client.Close() })
		cache, err := tiered.NewCache(client, tiered.CacheOptions[int, string]{
			Name: "row", Admit: tiered.AdmitNone, TTL: time.Hour,
			Load: func(context.Context, int) (string, error) { return strings.Repeat("x", 200), nil },
		})
		if err != nil {
			b.Fatal(err)
		}
		caches = append(caches, cache)
	}
	read := func(c *tiered.Cache[int, string], id int) error { return errOf(c.Get(ctx, id)) }
	write := func(c *tiered.Cache[int, string], id int) error { return c.Delete(ctx, keys+id) }
	for _, load := range []struct {
		name    string
		callers int
		op      func(*tiered.Cache[int, string], int) error
	}{{"1 reader", 1, read}, {"64 readers", 64, read}, {"1 writer", 1, write}, {"64 writers", 64, write}} {
		b.Run(load.name, func(b *testing.B) {
			run := func(cache *tiered.Cache[int, string]) time.Duration {
				began := time.Now()
				var calling sync.WaitGroup
				for first := range load.callers {
					calling.Go(func() {
						for i := first; i < turn; i += load.callers {
							if err := load.op(cache, i%keys); err != nil {
								b.Error(err)
							}
						}
					})
				}
				calling.Wait()
				return time.Since(began)
			}
			run(caches[0]) // fills it
			run(caches[1])
			var plain, oneAddress time.Duration
			for b.Loop() {
				plain, oneAddress = plain+run(caches[0]), oneAddress+run(caches[1])
			}
			b.ReportMetric(float64(plain)/float64(oneAddress), "of-plain-rate")
		})
	}
}
