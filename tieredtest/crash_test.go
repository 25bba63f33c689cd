package tieredtest_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

func TestACrashAfterTheCommitLeavesTheOldValueOnlyForMaxStaleness(t *testing.T) {
	for _, byWriter := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			fleet := tieredtest.NewFleet(t, 2, tiered.Options{})
			var row atomic.Int64
			opts := tiered.CacheOptions[int, int64]{
				Name: "row", TTL: time.Hour, ReplicaLag: -1, Load: func(context.Context, int) (int64, error) { return row.Load(), nil },
			}
			mine, err1 := tiered.NewCache(fleet.Clients[0], opts)
			other, err2 := tiered.NewCache(fleet.Clients[1], opts)
			job, err3 := tiered.NewCacheWriter(fleet.Writer(), tiered.CacheWriterOptions[int]{Name: "row"})
			if err := errors.Join(err1, err2, err3); err != nil {
				t.Fatal(err)
			}
			want := func(n int64) {
				t.Helper()
				if got, err := other.Get(t.Context(), 1); got != n || err != nil {
					t.Fatalf("got %d, %v; want %d", got, err, n)
				}
			}
			update, crash := mine.Update, func() { fleet.Crash(0) }
			if byWriter {
				update, crash = job.Update, fleet.CrashWriter
			}

			err := update(t.Context(), 1, func(context.Context) (int64, error) {
				fleet.Settle()
				want(0)
				row.Store(1)
				crash()
				return 0, nil
			})
			if err != nil {
				t.Fatal(err)
			}
			fleet.Settle()
			want(0) // so no invalidation has got through
			time.Sleep(time.Second + time.Millisecond)
			want(1)
		})
	}
}
