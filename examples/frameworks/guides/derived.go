package guides

import (
	"context"

	"github.com/nearcache/nearcache/tiered"
)

// Dish is one row.
type Dish struct{ ID, Price int64 }

// Menu is a restaurant's dishes.
type Menu []Dish

// Kitchen stands for the database.
type Kitchen interface {
	DishIDs(ctx context.Context, restaurant string) ([]int64, error)
	IDOfSlug(ctx context.Context, slug string) (int64, error)
	MenuByJoin(ctx context.Context, restaurant string) (Menu, error)
}

// NewMenus builds each menu from cached dishes.
func NewMenus(client *tiered.Client, db Kitchen, dishes *tiered.Cache[int64, Dish]) (*tiered.Cache[string, Menu], error) {
	menus, err := tiered.NewCache(client, tiered.CacheOptions[string, Menu]{
		Name: "menu",
		Load: func(ctx context.Context, restaurant string) (Menu, error) {
			ids, err := db.DishIDs(ctx, restaurant)
			if err != nil {
				return nil, err
			}
			byID, err := dishes.GetMany(ctx, ids) // each dish is now a dependency
			var menu Menu
			for _, id := range ids {
				if dish, ok := byID[id]; ok {
					menu = append(menu, dish)
				}
			}
			return menu, err
		},
	})
	return menus, err
}

// NewJoinedMenus loads each menu in one query, and names the dishes that it shows.
func NewJoinedMenus(client *tiered.Client, db Kitchen, dishes *tiered.Cache[int64, Dish]) (*tiered.Cache[string, Menu], error) {
	menus, err := tiered.NewCache(client, tiered.CacheOptions[string, Menu]{
		Name: "joined-menu",
		Load: db.MenuByJoin,
		DependsOn: func(restaurant string, menu Menu) []tiered.Ref {
			refs := []tiered.Ref{tiered.NamespaceRef("restaurant/" + restaurant)}
			for _, dish := range menu {
				refs = append(refs, dishes.Ref(dish.ID))
			}
			return refs
		},
	})
	return menus, err
}

// NewSlugs finds a dish by a second key.
func NewSlugs(client *tiered.Client, db Kitchen, dishes *tiered.Cache[int64, Dish]) (*tiered.Cache[string, Dish], error) {
	bySlug, err := tiered.NewCache(client, tiered.CacheOptions[string, Dish]{
		Name: "dish-by-slug",
		Load: func(ctx context.Context, slug string) (Dish, error) {
			id, err := db.IDOfSlug(ctx, slug)
			if err != nil {
				return Dish{}, err
			}
			return dishes.Get(ctx, id)
		},
	})
	return bySlug, err
}
