package integration_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// It measures the whole process, so it does not run in parallel.
func TestTurnoverOfShortLivedCopiesStaysWithinLocalBytes(t *testing.T) {
	const localBytes, batch, fills = 4 << 20, 250, 4
	server := testbed.RunServer(t)
	before := heapBytes()
	client, err := tiered.New(testbed.Connect(t, server, testbed.ClientOptions{}), tiered.Options{
		Service: "shop", LocalBytes: localBytes, MaxStaleness: 10 * time.Minute, RedisTimeout: 20 * time.Second, Logger: slog.New(slog.DiscardHandler),
	})
	check(t, err)
	defer client.Close()
	check(t, client.WaitConnected(t.Context()))

	// How many copies of one lifetime are alive depends on the machine's speed. With these three, some expire while
	// the tier fills, and some keep it full on any machine.
	var caches []*tiered.Cache[int, string]
	for _, localTTL := range []time.Duration{100 * time.Millisecond, time.Second, time.Minute} {
		cache, err := tiered.NewCache(client, tiered.CacheOptions[int, string]{
			Name: localTTL.String(), Admit: tiered.AdmitAll, TTL: time.Hour, LocalTTL: localTTL,
			LoadMany: func(_ context.Context, ids []int) (map[int]string, error) {
				values := map[int]string{}
				for _, id := range ids {
					values[id] = "brief"
				}
				return values, nil
			},
		})
		check(t, err)
		caches = append(caches, cache)
	}

	var peak float64
	for n := range fills * localBytes / 300 / batch {
		check(t, errOf(caches[n%len(caches)].GetMany(t.Context(), idsFrom(n*batch, batch))))
		if n%10 == 0 {
			peak = max(peak, float64(heapBytes()-before)/localBytes)
		}
	}
	if t.Logf("%.2f times LocalBytes at most", peak); peak > 1.25 || peak < 0.75 {
		t.Error("too far from 1")
	}
}
