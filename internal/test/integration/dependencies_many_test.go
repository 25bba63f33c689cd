package integration_test

// However many dependencies a value has, it is never served after a write to one of them.

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/tiered"
)

func (in *instance) sumOf(ids []int) func(context.Context, int) (int, error) {
	return func(ctx context.Context, _ int) (sum int, err error) {
		rows, err := in.cache.GetMany(ctx, ids)
		for _, row := range rows {
			sum += row.Price
		}
		return sum, err
	}
}

func TestValueWithManyDependenciesFollowsThemAll(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		ids := f.origin.seed(deps.ManyKeys+10, 1)
		totals := a.derive("total", a.sumOf(ids))
		pages, inRedis := a.derive("page", totals.Get), b.derive("total", b.sumOf(ids), neverLocal)
		pages.want(0, len(ids), viaOrigin)
		pages.want(0, len(ids), viaLocal)
		inRedis.want(0, len(ids), viaRedis)

		f.update(a, ids[len(ids)-1], 501)
		inRedis.want(0, len(ids)+500, viaOrigin)
		pages.want(0, len(ids)+500, viaOrigin)
	})
}

func TestValueWithTooManyDependenciesIsNotCached(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		ids := f.origin.seed(deps.MaxKeys+10, 1)
		totals := a.derive("total", a.sumOf(ids))
		pages := a.derive("page", totals.Get)
		pages.want(0, len(ids), viaOrigin)
		equal(t, "the log says why", a.logs.contains("too many dependencies"), true)
		equal(t, "values that a write dropped", totals.Stats().DependencyDrops, 0)

		f.update(a, ids[len(ids)-1], 501)
		pages.want(0, len(ids)+500, viaOrigin)
	})
}

// batchSums gives each key the sum of all that are loaded with it.
func (in *instance) batchSums(also ...int) *derived {
	return in.derive("total", nil, func(o *sumOptions) {
		o.Load, o.LoadMany = nil, func(ctx context.Context, ids []int) (map[int]int, error) {
			sum, err := in.sumOf(slices.Concat(ids, also))(ctx, 0)
			sums := map[int]int{}
			for _, id := range ids {
				sums[id] = sum
			}
			return sums, err
		}
	})
}

// Each load stores a new list, so lists that outlived their values would pile up.
func TestSharedListOfShortLivedValuesEndsSoonAfterThem(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		ids := f.origin.seed(deps.ManyKeys+10, 1)
		check(t, errOf(a.batchSums(ids...).GetMany(a.ctx, ids[:20])))
		lists := f.redisKeys("shop:#deps:*")
		equal(t, "shared lists", len(lists), 1)
		if life := f.admin.PTTL(a.ctx, lists[0]).Val(); life <= 0 || life > 11*time.Minute {
			t.Errorf("the list lives %v, and its values ten minutes", life)
		}
	})
}

// Each total's copy rests on all that their one load read, so the page meets the same marks again and again.
func TestValueOfManyLocalCopiesFollowsThemWithoutRedis(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		ids := f.origin.seed(201, 1)
		ids, last := ids[:200], ids[200]
		totals := a.batchSums()
		pages := a.derive("page", func(ctx context.Context, _ int) (int, error) {
			if _, err := totals.GetMany(ctx, ids); err != nil {
				return 0, err
			}
			row, err := a.cache.Get(ctx, last)
			return row.Price, err
		})
		check(t, errOf(totals.GetMany(a.ctx, ids)))
		f.share(last, 10)

		defer a.proxy.Refuse()()
		pages.want(0, 10, viaOrigin)
		pages.want(0, 10, viaLocal)
		wantErr(t, a.cache.Invalidate(a.ctx, last, f.origin.commit(last, 500).Version), tiered.ErrDeferred)
		pages.want(0, 500, viaOrigin)
	})
}
