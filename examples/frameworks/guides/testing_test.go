package guides_test

import (
	"context"
	"testing"

	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

type database map[int]int

// catalog stands for the code that a user tests.
type catalog struct {
	t      *testing.T
	db     database
	prices *tiered.Cache[int, int]
}

func newCatalog(t *testing.T, client *tiered.Client, db database) catalog {
	prices, err := tiered.NewCache(client, tiered.CacheOptions[int, int]{
		Name: "price",
		Load: func(_ context.Context, id int) (int, error) { return db[id], nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	return catalog{t, db, prices}
}

func (c catalog) Price(id int) int {
	price, err := c.prices.Get(c.t.Context(), id)
	if err != nil {
		c.t.Fatal(err)
	}
	return price
}

func (c catalog) SetPrice(id, price int) {
	c.db[id] = price
	if err := c.prices.Delete(c.t.Context(), id); err != nil {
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
