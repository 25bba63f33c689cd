package tieredtest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

// A price changes on one instance during an outage, and another instance gets it afterwards.
func Example() {
	var t *testing.T // the test's own

	fleet := tieredtest.NewFleet(t, 2, tiered.Options{})
	prices := map[string]int{"kettle": 4900}
	var caches []*tiered.Cache[string, int]
	for _, client := range fleet.Clients {
		cache, err := tiered.NewCache(client, tiered.CacheOptions[string, int]{
			Name: "price",
			Load: func(_ context.Context, name string) (int, error) { return prices[name], nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		caches = append(caches, cache)
	}
	if price, err := caches[1].Get(t.Context(), "kettle"); price != 4900 {
		t.Fatal(price, err)
	}

	fleet.RedisDown()
	prices["kettle"] = 5900
	if err := caches[0].Delete(t.Context(), "kettle"); !errors.Is(err, tiered.ErrDeferred) {
		t.Fatal(err)
	}

	fleet.RedisUp()
	if price, err := caches[1].Get(t.Context(), "kettle"); price != 5900 {
		t.Fatal(price, err)
	}
}
