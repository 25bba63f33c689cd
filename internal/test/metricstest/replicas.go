package metricstest

import (
	"context"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// replicas lets a second client of one server stand for a replica that never lags.
func replicas(t *testing.T, attach Attach) {
	server := testbed.RunEmbedded(t)
	client, err := tiered.New(testbed.Connect(t, server, testbed.ClientOptions{}),
		tiered.Options{Service: "shop", Replicas: testbed.Connect(t, server, testbed.ClientOptions{})})
	WantErr(t, err, nil)
	defer client.Close()
	collect := attach(t, client)
	cache, err := tiered.NewCache(client, tiered.CacheOptions[string, int]{
		Name: "product", HotReads: 1 << 30, Load: func(context.Context, string) (int, error) { return 1, nil },
	})
	WantErr(t, err, nil)
	testbed.Eventually(t, "a replica to answer", func() bool {
		Get(t.Context(), t, cache, "1", nil)
		return cache.Stats().ReplicaHits > 0 && collect()["replica_in_use "+server.Addrs()[0]+" shop"] == 1
	})
	collect().want(t, Series{"replica_hits product shop": float64(cache.Stats().ReplicaHits)})
}
