package tieredtest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

// strictPair is a strict cache on two instances, of which the second holds a local copy of key 1 and is cut off.
func strictPair(t *testing.T) (fleet *tieredtest.Fleet, caches [2]*tiered.Cache[int, int]) {
	fleet = tieredtest.NewFleet(t, 2, tiered.Options{})
	for i, client := range fleet.Clients {
		var err error
		caches[i], err = tiered.NewCache(client, tiered.CacheOptions[int, int]{Name: "grant", Strict: true})
		if err = errors.Join(err, client.WaitConnected(t.Context())); err != nil {
			t.Fatal(err)
		}
	}
	if err := caches[0].Set(t.Context(), 1, 1); err != nil {
		t.Fatal(err)
	}
	_, _ = caches[1].Get(t.Context(), 1)
	fleet.Crash(1)
	return fleet, caches
}

func TestStrictModifyWaitsForAnInstanceThatIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet, caches := strictPair(t)
		waits := fleet.Clients[0].Stats().LeaseWaits
		if err := caches[0].Modify(t.Context(), 1, func(int, bool) (int, error) { return 2, nil }); err != nil {
			t.Fatal(err)
		}
		if got := fleet.Clients[0].Stats().LeaseWaits; got != waits+1 {
			t.Errorf("Modify waited out %d leases", got-waits)
		}
	})
}

func TestWritersUpdateOfAStrictCacheSaysWhenItIsNotConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet, _ := strictPair(t)
		grants, err := tiered.NewCacheWriter(fleet.Writer(), tiered.CacheWriterOptions[int]{Name: "grant"})
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if err := grants.Update(ctx, 1, func(context.Context) (int64, error) { return 0, nil }); !errors.Is(err, tiered.ErrDeferred) {
			t.Errorf("got %v", err)
		}
	})
}

func TestWriterThatHasNeverReachedRedisDoesNotConfirmAnUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet, _ := strictPair(t)
		fleet.RedisDown()
		defer fleet.RedisUp()
		grants, err := tiered.NewCacheWriter(fleet.Writer(), tiered.CacheWriterOptions[int]{Name: "grant"})
		if err != nil {
			t.Fatal(err)
		}
		if err := grants.Update(t.Context(), 1, func(context.Context) (int64, error) { return 0, nil }); !errors.Is(err, tiered.ErrDeferred) {
			t.Errorf("got %v", err)
		}
	})
}
