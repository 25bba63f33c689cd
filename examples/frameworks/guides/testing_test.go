package guides_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

type database map[int]int

// catalog stands for the code that a user tests.
type catalog struct {
	t      *testing.T
	db     database
	prices *tiered.Cache[int, int]

	afterCommit func()
}

func newCatalog(t *testing.T, client *tiered.Client, db database) catalog {
	prices, err := tiered.NewCache(client, tiered.CacheOptions[int, int]{
		Name: "price",
		Load: func(_ context.Context, id int) (int, error) { return db[id], nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	return catalog{t, db, prices, func() {}}
}

func (c catalog) Price(id int) int {
	price, err := c.prices.Get(c.t.Context(), id)
	if err != nil {
		c.t.Fatal(err)
	}
	return price
}

func (c catalog) SetPrice(id, price int) {
	err := c.prices.Update(c.t.Context(), id, func(context.Context) (int64, error) {
		c.db[id] = price
		c.afterCommit()
		return 0, nil
	})
	if err != nil {
		c.t.Fatal(err)
	}
}

func TestANewPriceReachesOtherInstances(t *testing.T) {
	fleet, db := tieredtest.NewFleet(t, 2, tiered.Options{}), database{42: 4900}
	a, b := newCatalog(t, fleet.Clients[0], db), newCatalog(t, fleet.Clients[1], db)

	b.Price(42) // now cached
	a.SetPrice(42, 5900)
	fleet.Settle()
	if b.Price(42) != 5900 {
		t.Error("SetPrice did not invalidate")
	}
}

func TestANewPriceOutlivesItsWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet, db := tieredtest.NewFleet(t, 2, tiered.Options{}), database{42: 4900}
		a, b := newCatalog(t, fleet.Clients[0], db), newCatalog(t, fleet.Clients[1], db)

		b.Price(42)
		a.afterCommit = func() { fleet.Crash(0) } // as a hook in your fake database would
		a.SetPrice(42, 5900)
		time.Sleep(1100 * time.Millisecond)
		if b.Price(42) != 5900 {
			t.Error("SetPrice did not announce its write")
		}
	})
}
