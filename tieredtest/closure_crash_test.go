package tieredtest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

func TestPreparedUpdateProtectsACacheThatOnlyClosuresFill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet, price := tieredtest.NewFleet(t, 2, tiered.Options{}), 1
		var caches [2]*tiered.Cache[int, int]
		var err error
		for i := range caches {
			if caches[i], err = tiered.NewCache(fleet.Clients[i], tiered.CacheOptions[int, int]{Name: "price"}); err != nil {
				t.Fatal(err)
			}
		}
		want := func(want int) {
			t.Helper()
			got, err := caches[1].GetOrLoad(t.Context(), 1, func(context.Context, int) (int, error) { return price, nil })
			if got != want || err != nil {
				t.Fatalf("got %d, %v; want %d", got, err, want)
			}
		}
		want(1)
		ctx, tx := fleet.Clients[0].Begin(t.Context())
		defer tx.Discard()
		if err := caches[0].Update(ctx, 1, func(context.Context) (int64, error) { return 0, nil }); err != nil {
			t.Fatal(err)
		}
		if err := tx.Prepare(ctx); err != nil {
			t.Fatal(err)
		}
		want(1)
		price = 2
		fleet.Crash(0)
		time.Sleep(1100 * time.Millisecond)
		want(2)
	})
}
