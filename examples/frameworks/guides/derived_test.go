package guides_test

import (
	"context"
	"testing"

	"github.com/nearcache/nearcache/examples/frameworks/guides"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// kitchen has one dish.
type kitchen struct{ dish guides.Dish }

func (k *kitchen) DishIDs(context.Context, string) ([]int64, error) { return []int64{k.dish.ID}, nil }
func (k *kitchen) IDOfSlug(context.Context, string) (int64, error)  { return k.dish.ID, nil }
func (k *kitchen) MenuByJoin(context.Context, string) (guides.Menu, error) {
	return guides.Menu{k.dish}, nil
}

func TestADishsWriteReachesWhatIsBuiltFromIt(t *testing.T) {
	client, db, ctx := tieredtest.New(t, tiered.Options{}), &kitchen{guides.Dish{ID: 7}}, t.Context()
	dishes := must(tiered.NewCache(client, tiered.CacheOptions[int64, guides.Dish]{
		Name: "dish",
		Load: func(context.Context, int64) (guides.Dish, error) { return db.dish, nil },
	}))
	menus, joined := must(guides.NewMenus(client, db, dishes)), must(guides.NewJoinedMenus(client, db, dishes))
	bySlug := must(guides.NewSlugs(client, db, dishes))

	for _, price := range []int64{900, 1100} {
		err := dishes.Update(ctx, 7, func(context.Context) (int64, error) { db.dish.Price = price; return 0, nil })
		if err != nil {
			t.Fatal(err)
		}
		got := [3]int64{must(menus.Get(ctx, "roma"))[0].Price, must(joined.Get(ctx, "roma"))[0].Price, must(bySlug.Get(ctx, "pizza")).Price}
		if got != [3]int64{price, price, price} {
			t.Errorf("the menu, the joined menu and the slug show %v, want %d", got, price)
		}
	}
}
