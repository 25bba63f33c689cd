package tieredtest_test

// A value is as fresh as its own cache promises, whatever its dependencies' caches allow.

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

// cutOffWithAnOldRow returns an instance that has missed a row's change from 1 to 2, and its cache of pages that show the row.
// If named is true, they read it under Untracked and name it in DependsOn.
func cutOffWithAnOldRow(t *testing.T, rowBound time.Duration, admitPages tiered.Admission, named bool) (*tiered.Client, *tiered.Cache[int, int]) {
	fleet, price := tieredtest.NewFleet(t, 1, tiered.Options{}), 1
	opts := tiered.CacheOptions[int, int]{Name: "row", MaxStaleness: rowBound, Load: func(context.Context, int) (int, error) { return price, nil }}
	rows, errA := tiered.NewCache(fleet.Clients[0], opts)
	pageOpts := tiered.CacheOptions[int, int]{Name: "page", Admit: admitPages, Load: rows.Get}
	if named {
		pageOpts.Load = func(ctx context.Context, key int) (int, error) { return rows.Get(tiered.Untracked(ctx), key) }
		pageOpts.DependsOn = func(key, _ int) []tiered.Ref { return []tiered.Ref{rows.Ref(key)} }
	}
	pages, errB := tiered.NewCache(fleet.Clients[0], pageOpts)
	_, errC := rows.Get(t.Context(), 1)
	if err := errors.Join(errA, errB, errC); err != nil {
		t.Fatal(err)
	}
	fleet.RedisDown()
	price = 2 // by a writer that can still reach Redis
	if row, err := rows.GetEntry(t.Context(), 1); row.Source != tiered.SourceLocal {
		t.Fatalf("the old row has no local copy: got %+v, %v", row, err)
	}
	return fleet.Clients[0], pages
}

func TestDependencysLongerBoundIsNotItsDependents(t *testing.T) {
	for _, named := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			_, pages := cutOffWithAnOldRow(t, time.Minute, tiered.AdmitHot, named)
			time.Sleep(1100 * time.Millisecond)
			if got, err := pages.Get(t.Context(), 1); got != 2 {
				t.Errorf("named is %t: got %d, %v", named, got, err)
			}
		})
	}
}

func TestAdmitNoneTakesNoLocalCopyInsideATx(t *testing.T) {
	for _, named := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			client, pages := cutOffWithAnOldRow(t, 0, tiered.AdmitNone, named)
			ctx, tx := client.Begin(t.Context())
			defer tx.Discard()
			if got, err := pages.Get(ctx, 1); got != 2 {
				t.Errorf("named is %t: got %d, %v", named, got, err)
			}
		})
	}
}
