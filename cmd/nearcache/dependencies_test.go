package main

import (
	"context"
	"testing"

	"github.com/nearcache/nearcache/tiered"
)

func TestInspectSaysWhichDependencyVoidedAValue(t *testing.T) {
	onEach(t, func(t *testing.T, s *shop) {
		totals := cacheOf(s, tiered.CacheOptions[int, int64]{Name: "total", Load: func(ctx context.Context, n int) (int64, error) {
			prices, err := s.products.GetMany(ctx, []int{n, n + 1})
			return prices[n] + prices[n+1], err
		}})
		reader(s, totals, 1)()
		s.run("inspect", "total", "1").want(0, "served", "needs   shop:product:1\n", "needs   shop:product:2\n", "shop:#cache:product").without("has changed")
		s.run("inspect", "product", "2").want(0, "served").without("schema 2")
		if !s.reloads(reader(s, totals, 1), func() {
			s.run("drop", "product", "2").want(0)
			s.run("inspect", "total", "1").want(0, "voided by a dependency", "shop:product:1\n", "shop:product:2, which has changed")
		}) {
			t.Error("the command's write has left the total")
		}
	})
}
