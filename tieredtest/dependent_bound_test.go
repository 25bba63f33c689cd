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
func cutOffWithAnOldRow(t *testing.T, rowBound time.Duration, admitPages tiered.Admission) (*tiered.Client, *tiered.Cache[int, int]) {
	fleet, price := tieredtest.NewFleet(t, 2, tiered.Options{}), 1
	opts := tiered.CacheOptions[int, int]{Name: "row", MaxStaleness: rowBound, Load: func(context.Context, int) (int, error) { return price, nil }}
	written, errA := tiered.NewCache(fleet.Clients[0], opts)
	rows, errB := tiered.NewCache(fleet.Clients[1], opts)
	pages, errC := tiered.NewCache(fleet.Clients[1], tiered.CacheOptions[int, int]{Name: "page", Admit: admitPages, Load: rows.Get})
	_, errD := rows.Get(t.Context(), 1)
	fleet.Crash(1)
	price = 2
	if err := errors.Join(errA, errB, errC, errD, written.Delete(t.Context(), 1)); err != nil {
		t.Fatal(err)
	}
	return fleet.Clients[1], pages
}

func TestDependencysLongerBoundIsNotItsDependents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, pages := cutOffWithAnOldRow(t, time.Minute, tiered.AdmitHot)
		time.Sleep(1100 * time.Millisecond)
		if got, err := pages.Get(t.Context(), 1); got != 2 {
			t.Errorf("got %d, %v", got, err)
		}
	})
}

func TestAdmitNoneTakesNoLocalCopyInsideATx(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, pages := cutOffWithAnOldRow(t, 0, tiered.AdmitNone)
		ctx, tx := client.Begin(t.Context())
		defer tx.Discard()
		if got, err := pages.Get(ctx, 1); got != 2 {
			t.Errorf("got %d, %v", got, err)
		}
	})
}
