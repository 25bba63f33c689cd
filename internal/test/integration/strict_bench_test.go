package integration_test

import (
	"context"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func BenchmarkStrictHit(b *testing.B) {
	client, err := tiered.New(testbed.Connect(b, testbed.RunServer(b), testbed.ClientOptions{}), tiered.Options{Service: "shop"})
	if err != nil {
		b.Fatal(err)
	}
	defer client.Close()
	for _, opts := range []tiered.CacheOptions[int, int]{{Name: "ordinary"}, {Name: "Strict", Strict: true}, {Name: "AdmitNone", Admit: tiered.AdmitNone}} {
		opts.Load = func(_ context.Context, key int) (int, error) { return key, nil }
		cache, err := tiered.NewCache(client, opts)
		if err == nil {
			err = client.WaitConnected(b.Context())
		}
		if err != nil {
			b.Fatal(err)
		}
		b.Run(opts.Name, func(b *testing.B) {
			ctx := context.Background()
			for b.Loop() {
				if _, err := cache.Get(ctx, 1); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(cache.Stats().LocalHits)/float64(b.N), "local/op")
		})
	}
}
